# A chat widget that answers from your help pages, and asks for a person when it cannot.
variables:
  company:
    label: Company
  website:
    label: Website
    help: The site that will show the widget, without a path, such as https://example.com.
  help_url:
    label: Help pages
    help: A page or a sitemap. The pages under its path are read every day.
  provider:
    label: Provider
  model:
    label: Model
    help: The model's name at the provider. It must be able to call tools.

knowledge_bases:
  Help pages:
    sources:
      ${help_url}: {}

pipelines:
  Support:
    provider: ${provider}
    model: ${model}
    system_prompt: |
      You answer the customers of ${company}. Be brief and friendly, and use the customer's language.
      Answer only from the help pages that you are given. Never guess a price, a date or a policy.
      If they do not cover the question, or the customer wants a person, call request_human.
    knowledge_bases: [Help pages]
    tools: [request_human]
    handoff_on_failure: true
    stages:
      - name: commands
      - name: rate_limit

bots:
  support:
    adapter: widget
    pipeline: Support
    config:
      allowed_origins:
        - ${website}
