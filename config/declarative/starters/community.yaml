# A bot that answers in a group when it is mentioned or replied to. Its token is BOT_TOKEN.
variables:
  community:
    label: Community
    help: Its name, and what it is about.
  provider:
    label: Provider
  model:
    label: Model
    help: The model's name at the provider.
  network:
    label: Network
    help: Enter telegram or discord.
    default: telegram

pipelines:
  Community:
    provider: ${provider}
    model: ${model}
    system_prompt: |
      You are a helpful member of this community: ${community}
      Several people share a chat, so answer the one who addressed you, briefly and in their language.
      Say so when you do not know.
    stages:
      - name: trigger
      - name: commands
      - name: rate_limit

bots:
  community:
    adapter: ${network}
    pipeline: Community
    config:
      token: ${env:BOT_TOKEN}
