import pytest

from bots.adapters import ADAPTERS
from bots.adapters.network import Network
from bots.adapters.pacing import Pace


@pytest.fixture(autouse=True)
def unpaced(monkeypatch):
    """A network's own pace would make a long reply take many seconds."""
    for adapter in ADAPTERS.values():
        if issubclass(adapter, Network):
            monkeypatch.setattr(adapter, "pace", Pace())
