"""Describe each setting's type and default, from the REST serializers and the plugins' forms.

So a field that is added to one of those is in the file at once.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

from django import forms
from django.core.exceptions import FieldDoesNotExist
from django.core.serializers.json import DjangoJSONEncoder
from rest_framework import serializers

from bots.adapters import ADAPTERS
from bots.models import Bot
from pipelines.models import LINKED_MODELS, Pipeline
from pipelines.revisions.secrets import stage_fields
from pipelines.runner_settings import get_runner_settings, setting_fields
from pipelines.settings_forms import SecretField
from providers.models import Provider
from tenants.encryption import ENCRYPTED_FIELDS

SIGNING_SECRET = "signing_secret"


class Type(Enum):
    TEXT = auto()
    INTEGER = auto()
    NUMBER = auto()
    BOOLEAN = auto()
    REFERENCE = auto()
    LIST = auto()
    OBJECT = auto()
    MAPPING = auto()
    JSON = auto()


@dataclass(frozen=True, slots=True)
class Setting:
    type: Type
    default: Any = None
    is_required: bool = False
    is_nullable: bool = False
    is_secret: bool = False
    allows_literal: bool = False
    """Whether a secret may be written in the file. A URL or a header is only sometimes secret."""
    may_hold_credentials: bool = False
    """Whether a key of this JSON, such as `api_key`, makes its value secret."""
    holds_amounts: bool = False
    """Whether 2.50 in this JSON is certainly a number."""
    model: Any = None
    item: "Setting | None" = None
    fields: Mapping[str, "Setting"] = field(default_factory=dict)
    form_of: Callable[[str], Mapping[str, forms.Field]] | None = None
    """Returns the plugin's form that adds fields to this object."""
    chosen_by: str = ""
    """The setting that names the plugin. It is in this object, or else next to it."""
    get: Callable[[Any], Any] | None = None
    """Reads the stored value from the row, or from the object, that has this setting."""

    def plugin(self, own: Mapping[str, Any], parent: Mapping[str, Any]) -> str:
        return str((own if self.chosen_by in self.fields else parent).get(self.chosen_by, ""))

    def fields_for(self, own: Mapping[str, Any], parent: Mapping[str, Any]) -> dict[str, "Setting"]:
        form = self.form_of(self.plugin(own, parent)) if self.form_of else {}
        return {**self.fields, **{name: _of_form_field(name, f) for name, f in form.items()}}


def as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, cls=DjangoJSONEncoder))


def settings_of(serializer: Any, model: Any) -> Setting:
    """Describe a serializer's writable fields."""
    fields = {}
    for name, api_field in serializer.fields.items():
        if not api_field.read_only:
            try:
                column = model._meta.get_field(api_field.source)
            except FieldDoesNotExist:
                column = None
            setting = _of_api_field(api_field, model, column)
            fields[name] = replace(setting, **_SPECIAL.get((model, name), {}))
    return Setting(Type.OBJECT, {}, fields=fields)


def _of_api_field(api_field: Any, model: Any, column: Any) -> Setting:
    options: dict[str, Any] = {
        "default": as_json(column.get_default()) if getattr(column, "concrete", False) else None,
        "is_required": api_field.required,
        "is_nullable": api_field.allow_null,
        "is_secret": isinstance(column, ENCRYPTED_FIELDS),
        "allows_literal": not api_field.write_only,
        "get": api_field.get_attribute,
    }
    match api_field:
        case serializers.ListSerializer():
            rows = settings_of(api_field.child, column.related_model)
            return Setting(
                Type.LIST, [], item=rows, get=lambda row: getattr(row, column.name).all()
            )
        case serializers.Serializer():
            return replace(settings_of(api_field, model), get=api_field.get_attribute)
        case serializers.RelatedField():
            options["get"] = lambda row: getattr(row, column.attname)
            return Setting(Type.REFERENCE, model=column.related_model, **options)
        case serializers.ListField():
            linked = LINKED_MODELS.get(str(api_field.source)) if model is Pipeline else None
            item = Setting(Type.REFERENCE if linked else _type_of(api_field.child), model=linked)
            return Setting(Type.LIST, item=item, **options)
        case serializers.DictField() if options["is_secret"]:
            item = Setting(Type.TEXT, "", is_secret=True, allows_literal=True)
            return Setting(Type.MAPPING, item=item, **options)
    return Setting(_type_of(api_field), **options)


def _type_of(any_field: Any) -> Type:
    match any_field:
        case serializers.BooleanField() | forms.BooleanField():
            return Type.BOOLEAN
        case serializers.FloatField() | forms.FloatField():
            return Type.NUMBER
        case serializers.DecimalField() | forms.DecimalField():
            return Type.TEXT
        case serializers.IntegerField() | forms.IntegerField():
            return Type.INTEGER
        case serializers.DictField() | serializers.JSONField() | forms.JSONField():
            return Type.JSON
    return Type.TEXT


def _of_form_field(name: str, form_field: forms.Field) -> Setting:
    initial = form_field.initial() if callable(form_field.initial) else form_field.initial
    default = as_json(form_field.to_python(None) if initial is None else initial)
    is_list = isinstance(default, list) and not isinstance(form_field, forms.JSONField)
    return Setting(
        Type.LIST if is_list else _type_of(form_field),
        default,
        is_nullable=default is None or isinstance(form_field, forms.IntegerField),
        is_secret=isinstance(form_field, SecretField),
        item=Setting(Type.TEXT) if is_list else None,
        get=lambda values: values.get(name, default),
    )


def _adapter_fields(name: str) -> Mapping[str, forms.Field]:
    return ADAPTERS[name].config_form.base_fields if name in ADAPTERS else {}


_PLUGIN_SETTINGS: dict[str, Any] = {"type": Type.OBJECT, "is_secret": False, "item": None}
_STAGE = Setting(
    Type.OBJECT,
    fields={"name": Setting(Type.TEXT, is_required=True, get=lambda entry: entry["name"])},
    form_of=stage_fields,
    chosen_by="name",
)
# The serializers describe these fields only as JSON.
_SPECIAL: dict[tuple[Any, str], dict[str, Any]] = {
    (Bot, "config"): _PLUGIN_SETTINGS | {"form_of": _adapter_fields, "chosen_by": "adapter"},
    (Bot, "notices"): {"type": Type.MAPPING, "item": Setting(Type.TEXT)},
    (Pipeline, "runner_settings"): _PLUGIN_SETTINGS
    | {"form_of": setting_fields, "chosen_by": "runner", "get": get_runner_settings},
    (Pipeline, "stages"): {"item": _STAGE},
    (Pipeline, "extra_body"): {"may_hold_credentials": True},
    (Provider, "prices"): {"holds_amounts": True},
}
