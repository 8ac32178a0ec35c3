variables:
  company: Acme

providers:
  Main:
    base_url: http://127.0.0.1:9/v1
    api_key: ${env:KEY}
    prices:
      m: {input: 2.50, output: 10}
  Spare:
    profile: anthropic
    kind: openai
    base_url: http://127.0.0.1:9/spare

http_tools:
  orders:
    url: http://127.0.0.1:9/orders
    headers:
      Accept: application/json
      Authorization: Bearer ${env:KEY}

mcp_servers:
  files:
    url: http://127.0.0.1:9/mcp
    token: ${env:KEY}

search_engines:
  Web:
    kind: brave
    base_url: http://127.0.0.1:9
    api_key: ${env:KEY}

knowledge_bases:
  Help:
    language: no
    sources:
      http://127.0.0.1:9/help/:
        max_pages: 5

pipelines:
  Support:
    provider: Main
    model: m
    fallbacks:
      - {provider: Spare, model: 1.10}
    system_prompt: |
      Grüße from ${company}, {{ contact.name }}.
      It costs $5, not $${price}.
    office_hours: Mon-Fri 08:00-17:00
    aggregation: {enabled: true, delay: 2}
    extra_body:
      top_p: 0.9
      api_key: ${env:KEY}
    tools: [orders, files/*]
    knowledge_bases: [Help]
    search_engines: [Web]
    stages:
      - name: trigger
        prefixes: [bot]
      - name: commands
  Hook:
    runner: webhook
    webhook_url: http://127.0.0.1:9/${env:KEY}

bots:
  telegram:
    adapter: telegram
    pipeline: Support
    config:
      token: 123:${env:KEY}
      api_base: http://127.0.0.1:9
    rules:
      - {chat_id: 007, pipeline: Hook}
      - {text: spam, discard: true}
  site:
    adapter: widget
    pipeline: Support
    signing_secret: ${env:SIGNING}
    notices:
      sources: Read more
    config:
      allowed_origins: [HTTPS://Example.com/]

webhooks:
  CRM:
    url: http://127.0.0.1:9/hook/${env:KEY}
    events: [session.created, attempt.failed]
