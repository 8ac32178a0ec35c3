"""The sections of a configuration file. Each is saved by its own REST viewset."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from django.db import connection

from bots.api import BotViewSet
from chat.api.webhooks import WebhookViewSet
from config.declarative.errors import invalid, suggest
from config.declarative.settings import SIGNING_SECRET, Setting, Type, settings_of
from pipelines.api import PipelineViewSet
from providers.api import ProviderViewSet
from providers.profiles import with_preset
from research.api.knowledge_bases import KnowledgeBaseViewSet
from research.api.search_engines import SearchEngineViewSet
from research.api.sources import SiteSourceViewSet
from research.page_urls import url_key
from tenants.unit_of_work import current_workspace_id
from toolbox.api import HttpToolViewSet, McpServerViewSet


@dataclass(frozen=True)
class Section:
    name: str
    viewset: Any
    key: str = "name"
    normalize: Callable[[str], str] = str.strip
    """Two keys with the same result name the same row."""
    presets: Callable[[Mapping[str, Any]], dict[str, Any]] = lambda values: {}
    """Returns the defaults that depend on other settings."""
    child: "Section | None" = None
    is_pruned_first: bool = False
    """Nothing refers to these rows, and deleting them makes room for their replacements."""

    @property
    def model(self) -> Any:
        return self.viewset.queryset.model

    @property
    def label(self) -> str:
        return str(self.model._meta.verbose_name)

    @cached_property
    def serializer_class(self) -> Any:
        return self.viewset(action="create").get_serializer_class()

    @cached_property
    def setting(self) -> Setting:
        setting = settings_of(self.serializer_class(), self.model)
        if not hasattr(self.model, SIGNING_SECRET):
            return setting
        secret = Setting(Type.TEXT, "", is_secret=True, get=attrgetter(SIGNING_SECRET))
        return replace(setting, fields={**setting.fields, SIGNING_SECRET: secret})

    def rows(self, parent: Any = None) -> list[Any]:
        """Return the section's rows in the order of their keys, with the shared ones."""
        rows = self.viewset.queryset.all()
        if parent:
            rows = rows.filter(id__in=getattr(parent, self.name).values("id"))
        return sorted(rows, key=attrgetter(self.key))

    def by_key(self, parent: Any = None) -> Mapping[str, list[Any]]:
        groups = defaultdict(list)
        for row in self.rows(parent):
            groups[self.normalize(getattr(row, self.key))].append(row)
        return dict(groups)

    def only(self, rows: list[Any], line: int | None) -> Any:
        """Return the one row that has a key, or raise `InvalidFile` if several share it."""
        if len(rows) > 1:
            ids = ", ".join(sorted(str(row.id) for row in rows))
            raise invalid(
                line,
                f"{len(rows)} {self.model._meta.verbose_name_plural} are named “{rows[0]}” "
                f"({ids}). A file links by name, so rename or delete all but one.",
            )
        return rows[0]


def is_shared(row: Any) -> bool:
    return bool(getattr(row, "is_shared", False))


def _provider_presets(values: Mapping[str, Any]) -> dict[str, Any]:
    preset = with_preset({"profile": values.get("profile", "")})
    return {name: str(value) for name, value in preset.items() if name != "profile"}


_SOURCES = Section("sources", SiteSourceViewSet, "url", url_key, is_pruned_first=True)
# A section may refer only to the sections above it.
SECTIONS = [
    Section("providers", ProviderViewSet, presets=_provider_presets),
    Section("http_tools", HttpToolViewSet),
    Section("mcp_servers", McpServerViewSet),
    Section("search_engines", SearchEngineViewSet),
    Section("knowledge_bases", KnowledgeBaseViewSet, child=_SOURCES),
    Section("pipelines", PipelineViewSet),
    Section("bots", BotViewSet),
    Section("webhooks", WebhookViewSet, normalize=str.lower, is_pruned_first=True),
]


class Names:
    """Converts between the names and the ids of the rows that one section refers to."""

    def __init__(self) -> None:
        self._loaded: dict[Any, tuple[Section, Mapping[str, list[Any]]]] = {}

    def id_of(self, model: Any, name: str, line: int) -> str:
        section, groups = self._load(model)
        if (key := section.normalize(name)) not in groups:
            problem = f"There is no {section.label} “{name:.200}” in the file or the workspace."
            raise invalid(line, f"{problem} {suggest(name, groups)}")
        return str(section.only(groups[key], line).id)

    def name_of(self, model: Any, row_id: Any) -> str:
        rows = (row for group in self._load(model)[1].values() for row in group)
        return next((row.name for row in rows if str(row.id) == str(row_id)), str(row_id))

    def _load(self, model: Any) -> tuple[Section, Mapping[str, list[Any]]]:
        if model not in self._loaded:
            section = next(each for each in SECTIONS if each.model is model)
            self._loaded[model] = section, section.by_key()
        return self._loaded[model]


def lock_configuration(*, exclusive: bool) -> None:
    """Make an apply wait for the workspace's other applies and dumps."""
    function = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
    with connection.cursor() as cursor:
        key = f"configuration:{current_workspace_id()}"
        cursor.execute(f"SELECT {function}(hashtextextended(%s, 0))", [key])
