"""The admin pages that download and apply a configuration file, and the starter templates."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from django import forms
from django.contrib import admin
from django.http import Http404, HttpResponse
from django.template.response import TemplateResponse
from django.utils.http import content_disposition_header
from unfold import widgets

from bots.actions import base_url_of
from bots.models import Bot
from config.declarative.applying import apply_configuration
from config.declarative.dumping import dump_configuration
from config.declarative.reading import ConfigurationFile, read_file
from config.declarative.saving import Caller
from config.declarative.syntax import MAX_BYTES, parse
from config.declarative.variables import read_declarations
from providers.models import Provider
from tenants.admin_base.current_workspace import in_workspace
from tenants.errors import Refusal
from tenants.permissions import Scope, require_scopes

NEW_PROVIDER = """
providers:
  ${provider}:
    base_url: ${base_url}
    api_key: %s
"""


@dataclass(frozen=True, slots=True)
class Starter:
    name: str
    title: str
    about: str
    secrets: tuple[tuple[str, str], ...] = ()
    """The name and the label of each secret that the file refers to."""

    @property
    def text(self) -> str:
        return (Path(__file__).with_name("starters") / f"{self.name}.yaml").read_text("utf-8")


STARTERS = [
    Starter("support", "Support", "A chat widget that answers from your site, or gets a person."),
    Starter(
        "community",
        "Community",
        "A Telegram or Discord bot that answers in groups when it is addressed.",
        (("BOT_TOKEN", "Bot token"),),
    ),
    Starter("research", "Research", "Answers from Wikipedia and arXiv, with citations."),
]


def _text_field(label: str, help_text: str = "", **options: Any) -> forms.CharField:
    options.setdefault("widget", widgets.UnfoldAdminTextInputWidget)
    return forms.CharField(label=label, help_text=help_text, **options)


def _secret_field(label: str, help_text: str = "", **options: Any) -> forms.CharField:
    widget = widgets.UnfoldAdminPasswordWidget({"autocomplete": "new-password"})
    return _text_field(label, help_text, widget=widget, **options)


class _UnechoedTextarea(widgets.UnfoldAdminTextareaWidget):
    def format_value(self, value: Any) -> None:
        return None


class AssignmentsField(forms.CharField):
    def clean(self, value: Any) -> dict[str, str]:
        lines = [line.partition("=") for line in super().clean(value).splitlines() if line.strip()]
        if not all(equals for _, equals, _ in lines):
            raise forms.ValidationError("Write NAME=VALUE on each line.")
        return {name.strip(): text.strip() for name, _, text in lines}


class FileForm(forms.Form):
    text = forms.CharField(
        label="Paste a file",
        required=False,
        strip=False,
        widget=widgets.UnfoldAdminTextareaWidget({"rows": 12, "spellcheck": "false"}),
    )
    upload = forms.FileField(
        label="Or upload one", required=False, widget=widgets.UnfoldAdminFileFieldWidget
    )
    variables = AssignmentsField(
        required=False,
        help_text="NAME=VALUE on each line, for each ${NAME}.",
        widget=widgets.UnfoldAdminTextareaWidget({"rows": 2}),
    )
    secrets = AssignmentsField(
        required=False,
        help_text="NAME=VALUE on each line, for each ${env:NAME}. Leave a stored secret out.",
        widget=_UnechoedTextarea({"rows": 2, "autocomplete": "off", "spellcheck": "false"}),
    )
    prune = forms.BooleanField(
        label="Delete whatever the file lacks", required=False, widget=widgets.UnfoldBooleanWidget
    )

    def read(self) -> ConfigurationFile:
        data = self.cleaned_data
        if bool(data["text"].strip()) == bool(data["upload"]):
            raise Refusal("Either paste a file or upload one.")
        source = data["upload"].read(MAX_BYTES + 1) if data["upload"] else data["text"]
        return read_file(source, data["variables"], data["secrets"])


class StarterForm(forms.Form):
    """Asks for a starter's variables. Its provider is an existing one, or is added to the file."""

    def __init__(self, starter: Starter, data: Any) -> None:
        super().__init__(data)
        self.starter, self.declared = starter, read_declarations(parse(starter.text))
        self.providers = sorted(set(Provider.objects.values_list("name", flat=True)))
        for name, each in self.declared.items():
            if name != "provider":
                self.fields[name] = _text_field(each.label, each.help, initial=each.default)
            elif self.providers:
                self.fields[name] = forms.ChoiceField(
                    choices=[(provider, provider) for provider in self.providers],
                    widget=widgets.UnfoldAdminSelectWidget,
                )
            else:
                self.fields["base_url"] = _text_field(
                    "Model server", "An OpenAI-compatible URL, such as https://api.openai.com/v1."
                )
                self.fields["api_key"] = _secret_field("API key", required=False)
        for name, label in starter.secrets:
            self.fields[name] = _secret_field(label)

    def read(self) -> ConfigurationFile:
        data, text = self.cleaned_data, self.starter.text
        variables = {name: data[name] for name in self.declared if name in data}
        secrets = {name: data[name] for name, _ in self.starter.secrets}
        if not self.providers:
            text += NEW_PROVIDER % ("${env:API_KEY}" if data["api_key"] else "''")
            variables |= {"provider": "Model server", "base_url": data["base_url"]}
            secrets["API_KEY"] = data["api_key"]
        return read_file(text, variables, secrets)


@admin.site.admin_view
@in_workspace(Scope.CONFIG_READ)
def configuration_page(request: Any) -> HttpResponse:
    if request.method == "GET" and "download" in request.GET:
        disposition = content_disposition_header(True, f"{request.workspace.slug}.yaml") or ""
        headers = {"Content-Disposition": disposition}
        return HttpResponse(dump_configuration(), "application/yaml", headers=headers)
    form = FileForm(request.POST or None, request.FILES or None)
    return _page(request, form, form.read, title="Configuration", starters=STARTERS)


@admin.site.admin_view
@in_workspace(Scope.CONFIG_WRITE)
def starter_page(request: Any, starter: str) -> HttpResponse:
    if (chosen := next((each for each in STARTERS if each.name == starter), None)) is None:
        raise Http404
    form = StarterForm(chosen, request.POST or None)
    return _page(request, form, form.read, title=f"{chosen.title} template", starter=chosen)


def _page(
    request: Any, form: forms.Form, read: Callable[[], ConfigurationFile], **context: Any
) -> HttpResponse:
    if form.is_bound:
        require_scopes([Scope.CONFIG_WRITE], request.scopes)
    if form.is_valid():
        try:
            context |= _preview_or_apply(request, read(), form.cleaned_data.get("prune", False))
        except Refusal as refusal:
            context["problems"] = str(refusal).splitlines()
    elif form.is_bound:
        context["problems"] = [f"{each.label}: {text}" for each in form for text in each.errors]
    context |= {"form": form, "may_configure": Scope.CONFIG_WRITE in request.scopes}
    context |= admin.site.each_context(request)
    return TemplateResponse(request, "config/configuration.html", context)


def _preview_or_apply(request: Any, file: ConfigurationFile, prune: bool) -> dict[str, Any]:
    """Apply the file only if it makes exactly the changes that the user has seen."""
    options: dict[str, Any] = {
        "prune": prune,
        "caller": Caller(request.scopes, base_url_of(request)),
    }
    result = apply_configuration(request.workspace, file, dry_run=True, **options)
    digest, seen = sha256(result.diff.encode()).hexdigest(), request.POST.get("_seen")
    if seen != digest:
        return {"result": result, "digest": digest, "is_outdated": bool(seen)}
    result = apply_configuration(request.workspace, file, **options)
    bots = Bot.objects.filter(name__in=[entry.name for entry in file.entries["bots"]])
    return {"result": result, "is_applied": True, "bots": bots.order_by("name")}
