"""Other packages add tools, stages, runners and adapters through entry points."""

from importlib.metadata import entry_points
from typing import Any

from django.core.exceptions import ImproperlyConfigured


def load_plugins(group: str, registry: dict[str, Any]) -> None:
    """Put each of the group's entry points in the registry, under the entry point's name."""
    for entry_point in entry_points(group=group):
        plugin = entry_point.load()
        if registry.setdefault(entry_point.name, plugin) is not plugin:
            raise ImproperlyConfigured(
                f"{entry_point.value} cannot be “{entry_point.name}” in {group}: the name is taken."
            )
