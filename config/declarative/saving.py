"""Save and delete rows through their REST viewsets, so that the same rules and actions apply."""

import base64
import binascii
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError

from config.declarative.dumping import Secret
from config.declarative.errors import InvalidFile
from config.declarative.reading import Entry, join
from config.declarative.sections import Names, Section
from config.declarative.settings import SIGNING_SECRET, Setting, Type
from config.declarative.variables import Filled
from pipelines.models import Pipeline, models_with_fallbacks
from pipelines.revisions.secrets import fill_stage_secrets
from tenants.configuration import InUse
from tenants.permissions import ALL_SCOPES
from toolbox.actions import provides
from toolbox.models import HttpTool, McpServer


@dataclass(frozen=True, slots=True)
class Caller:
    """What the viewsets need to know about a request."""

    scopes: Set[str] = ALL_SCOPES
    site: str = ""
    """This server's base URL, from which a network's webhook URL is built."""
    method: str = "POST"

    def build_absolute_uri(self, path: str) -> str:
        return self.site + path


def wanted_values(entry: Entry, stored: dict[str, Any], unset: set[str]) -> dict[str, Any]:
    """Return the entry's values, with the stored secret wherever the file gives none.

    Each environment variable that was passed over for a stored secret is added to `unset`.
    """
    problems = []

    def fill(value: Any, old: Any, path: str) -> Any:
        if isinstance(value, list):
            olds = old if isinstance(old, list) else []
            return [fill(v, _counterpart(v, i, olds), join(path, i)) for i, v in enumerate(value)]
        if isinstance(value, dict):
            stored = old if isinstance(old, dict) else {}
            return {key: fill(v, stored.get(key), join(path, key)) for key, v in value.items()}
        if not isinstance(value, Filled):
            return value
        if not value.unset:
            return Secret(value.text) if value.text else ""
        if not isinstance(old, Secret):
            problem = f"The secret {value.unset[0]} is not set, and there is no stored value."
            problems.append(entry.problem(path, problem))
        unset.update(value.unset)
        return _kept(old)

    setting, stored = entry.section.setting, dict(stored)
    for name, inner in setting.fields.items():
        # One plugin's secret must not become another's.
        if inner.chosen_by and stored.get(inner.chosen_by) != entry.values[inner.chosen_by]:
            stored.pop(name, None)
    wanted = fill(entry.values, stored, "")
    if problems:
        raise InvalidFile(*problems)
    return dict(_with_omitted_secrets(setting, wanted, stored, {}))


def save_row(
    entry: Entry, row: Any, changes: dict[str, Any], parent: Any, caller: Caller, names: Names
) -> Any:
    """Create a row or change one, and return it."""
    section, changes = entry.section, dict(changes)
    signing_secret = _checked_signing_secret(changes.pop(SIGNING_SECRET, ""))
    data = _request_value(entry, "", section.setting, changes, names)
    if row:
        _keep_nested_secrets(row, changes, data)
    view = _view(section, parent, caller)
    if signing_secret:
        store = view.store

        def store_with_secret(instance: Any) -> None:
            instance.signing_secret = signing_secret
            store(instance)

        view.store = store_with_secret
    serializer = section.serializer_class(row, data=data, partial=row is not None)
    serializer.is_valid(raise_exception=True)
    (view.perform_update if row else view.perform_create)(serializer)
    return section.viewset.queryset.get(id=serializer.instance.id)


def delete_row(section: Section, row: Any, parent: Any, caller: Caller) -> None:
    # Deleting a server would take its tools from unused pipelines, against what the file says.
    for pipeline in Pipeline.objects.all() if isinstance(row, McpServer) else ():
        if any(provides(row, name) for name in pipeline.tools + pipeline.tools_needing_approval):
            raise InUse(f"This MCP server is used by the pipeline “{pipeline}”.")
    _view(section, parent, caller).perform_destroy(row)


def secrets_in(value: Any) -> Iterator[Secret]:
    if isinstance(value, Secret):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from secrets_in(each)


def _view(section: Section, parent: Any, caller: Caller) -> Any:
    viewset = type(section.viewset.__name__, (section.viewset,), {"caller_scopes": caller.scopes})
    return viewset(request=caller, action="update", kwargs={"base_id": parent and parent.id})


def _counterpart(value: Any, index: int, stored: list[Any]) -> Any:
    """Return the stored item that a list's item replaces. A stage is found by its name."""
    if isinstance(value, dict) and "name" in value:
        named = (each for each in stored if isinstance(each, dict))
        return next((each for each in named if each.get("name") == value["name"]), None)
    return stored[index] if index < len(stored) else None


def _kept(stored: Any) -> Any:
    if isinstance(stored, dict):
        return {key: _kept(each) for key, each in stored.items()}
    return Secret(stored.text, is_kept=True) if isinstance(stored, Secret) else stored


def _with_omitted_secrets(setting: Setting, value: Any, stored: Any, parent: Any) -> Any:
    if setting.item and setting.type is Type.LIST:
        pairs = ((each, _counterpart(each, i, stored or [])) for i, each in enumerate(value))
        return [_with_omitted_secrets(setting.item, new, old, parent) for new, old in pairs]
    if setting.type is not Type.OBJECT:
        return value
    complete, stored = {}, stored or {}
    for name, inner in setting.fields_for(value, parent).items():
        if name in value:
            complete[name] = _with_omitted_secrets(inner, value[name], stored.get(name), value)
        elif name in stored:
            complete[name] = _kept(stored[name])
    return complete


def _request_value(entry: Entry, path: str, setting: Setting, value: Any, names: Names) -> Any:
    """Convert a value for the API. An object omits its kept secrets, as a client would.

    The API then keeps them, unless they would be sent to another server.
    """
    if isinstance(value, Secret):
        return value.text
    if setting.type is Type.REFERENCE and value is not None:
        return names.id_of(setting.model, value, entry.line_of(path))
    item = setting.item or setting
    if isinstance(value, list):
        return [_request_value(entry, join(path, i), item, v, names) for i, v in enumerate(value)]
    if not isinstance(value, dict):
        return value
    if setting.type is Type.OBJECT:
        value = {k: v for k, v in value.items() if not (isinstance(v, Secret) and v.is_kept)}
        item = Setting(Type.JSON)
    return {
        key: _request_value(entry, join(path, key), setting.fields.get(key, item), each, names)
        for key, each in value.items()
    }


def _keep_nested_secrets(row: Any, changes: dict[str, Any], data: dict[str, Any]) -> None:
    """Handle the fields that the API replaces whole. A stored secret stays with its server."""

    def keeps(name: str) -> bool:
        return any(secret.is_kept for secret in secrets_in(changes.get(name)))

    if isinstance(row, HttpTool) and keeps("headers"):
        row.require_headers_for(data.get("url", row.url))
    if isinstance(row, Pipeline):
        if "stages" in data:
            data["stages"] = [fill_stage_secrets(each, row.stages) for each in data["stages"]]
        providers = {each.get("provider") for each in (data, *data.get("fallbacks", ()))} - {None}
        known = {str(provider.id) for provider, _ in models_with_fallbacks(row)}
        if keeps("extra_body") and providers - known:
            problem = "Give its secrets again, because the provider has changed."
            raise ValidationError({"extra_body": problem})


def _checked_signing_secret(secret: Any) -> str:
    if not isinstance(secret, Secret) or secret.is_kept:
        return ""
    text = secret.text.strip()
    try:
        size = len(base64.b64decode(text.removeprefix("whsec_"), validate=True))
    except (binascii.Error, ValueError):
        size = 0
    if not (text.startswith("whsec_") and 24 <= size <= 64):
        problem = "Give whsec_ and then 24 to 64 random bytes in base64."
        raise ValidationError({SIGNING_SECRET: problem})
    return text
