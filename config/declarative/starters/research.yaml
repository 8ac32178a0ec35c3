# A bot that searches Wikipedia and arXiv, and answers with citations. Use the console or the API.
variables:
  provider:
    label: Provider
  model:
    label: Model
    help: The model's name at the provider.
  mode:
    label: Mode
    help: Enter quick to search once, or deep to search in rounds and write a report.
    default: quick

search_engines:
  arXiv:
    kind: arxiv
  Wikipedia:
    kind: wikipedia

pipelines:
  Research:
    runner: research
    provider: ${provider}
    model: ${model}
    search_engines: [Wikipedia, arXiv]
    research:
      mode: ${mode}

bots:
  research:
    pipeline: Research
