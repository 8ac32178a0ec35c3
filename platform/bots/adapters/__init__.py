from bots.adapters.http import HttpAdapter
from bots.adapters.protocol import Adapter

ADAPTERS: dict[str, type[Adapter]] = {"http": HttpAdapter}


def adapter_choices() -> list[tuple[str, str]]:
    return [(name, adapter.label) for name, adapter in ADAPTERS.items()]
