"""The part of the pipeline form that allows tools, and the checks of the names that it is given."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import wraps
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from django.utils.text import Truncator
from unfold import widgets

from pipelines.dependants import TOOL_LISTS as TOOL_LISTS
from pipelines.models import MAX_TOOLS, Pipeline
from pipelines.settings_forms import admin_field
from pipelines.stages.protocol import LinesField
from tenants.admin_base.current_workspace import View, request_scopes, request_workspace
from tenants.errors import Refusal
from tenants.jobs.event_loop import run_on_loop
from tenants.permissions import Scope
from tenants.unit_of_work import unit_of_work
from toolbox.builtin.files import READ_ATTACHMENT
from toolbox.mcp.servers import ToolListing, probe
from toolbox.models import HttpTool, McpServer
from toolbox.registry import TOOLS


def checkboxes(choices: list[Any], **options: Any) -> forms.Field:
    widget = widgets.UnfoldAdminCheckboxSelectMultipleWidget
    return forms.TypedMultipleChoiceField(choices=choices, required=False, widget=widget, **options)


def tool_fields(pipeline: Pipeline | None) -> dict[str, forms.Field]:
    servers = McpServer.objects.order_by("name").values_list("name", flat=True)
    descriptions = {name: tool.description for name, tool in TOOLS.items()}
    descriptions |= HttpTool.objects.order_by("name").values_list("name", "description")
    offered = {name: about.partition(". ")[0][:200] for name, about in descriptions.items()}
    offered |= {f"{name}/*": "Every tool of this MCP server" for name in servers}
    for name in [*pipeline.tools, *pipeline.tools_needing_approval] if pipeline else ():
        offered.setdefault(name, "")
    idle = _not_allowed(pipeline.tools_needing_approval, pipeline.tools) if pipeline else []
    notes = dict.fromkeys(idle, "This has no effect, because the tool is not allowed")
    fields = {
        "tools": checkboxes([_choice(*each) for each in offered.items()], label="Allowed tools"),
        "tools_needing_approval": checkboxes(
            [_choice(name, notes.get(name, "")) for name in offered],
            label="Tools that need approval",
            help_text="Each call of these tools waits on the Approvals page.",
        ),
    }
    about = "Write each tool as SERVER/TOOL. To list a server's tools, test its connection."
    labels = ("Individual MCP tools that are allowed", "Individual MCP tools that need approval")
    for name, label in zip(TOOL_LISTS, labels, strict=True):
        typed = admin_field(LinesField(most=MAX_TOOLS, label=label, help_text=about), name)
        if not servers:
            typed.widget = forms.HiddenInput()
        fields[f"{name}__single"] = typed
    return fields


def _choice(name: str, about: str) -> tuple[str, str]:
    label = format_html('{} <span class="mr-subtle">{}</span>', name, about.rstrip("."))
    return name, label if about else name


def _not_allowed(needing_approval: Iterable[str], allowed: list[str]) -> list[str]:
    """Return the names in the approval list that match no tool which the model can call."""
    # The agent offers `read_attachment` by itself when a file is too long for the prompt.
    matching = {*allowed, *map(_whole_server, allowed), READ_ATTACHMENT.name}
    return [n for n in needing_approval if n not in matching and _whole_server(n) not in allowed]


def _whole_server(name: str) -> str:
    return f"{name.partition('/')[0]}/*" if "/" in name else name


def _mcp_server_of(name: str) -> str:
    """Return the server in the name of a single MCP tool. For other names, it is empty."""
    return "" if name in (*TOOLS, _whole_server(name)) else name.partition("/")[0]


def with_mcp_listings(view: View) -> View:
    """Before a form's transaction begins, list the tools of the MCP servers that were typed in it.

    The view finds them in `request.mcp_listings`, by the server's name.
    """

    @wraps(view)
    def wrapper(request: Any, *args: Any, **kwargs: Any) -> HttpResponse:
        fetches = {each.name: run_on_loop(probe(each, False)) for each in _typed_servers(request)}
        request.mcp_listings = {name: fetch.result() for name, fetch in fetches.items()}
        return view(request, *args, **kwargs)

    return wrapper


def _typed_servers(request: HttpRequest) -> list[McpServer]:
    typed = "\n".join(request.POST.get(f"{name}__single", "") for name in TOOL_LISTS)
    names = {_mcp_server_of(line.strip()) for line in typed.splitlines()} - {""}
    workspace = request_workspace(request) if names else None
    with suppress(Refusal):  # The view reports it.
        if workspace and Scope.CONFIG_WRITE in request_scopes(request):
            with unit_of_work(workspace.id, even_if_suspended=True):
                return [server for server in McpServer.objects.all() if server.name in names]
    return []


class ToolsForm(forms.ModelForm):
    """Edits the two lists of tools. A subclass must have the `tool_fields()`."""

    mcp_listings: Mapping[str, ToolListing] = {}

    def collect_tools(self, *, are_used: bool) -> None:
        """Add the typed names to the checked ones, and validate them. Call it in `clean()`."""
        for name in self.cleaned_data.keys() & TOOL_LISTS:
            typed = self.cleaned_data.get(f"{name}__single", [])
            self.cleaned_data[name] = list(dict.fromkeys([*self.cleaned_data[name], *typed]))
            for problem in filter(None, map(self._problem_with_typed, typed)):
                self.add_error(f"{name}__single", problem)
        if are_used and not any(key.partition("__")[0] in TOOL_LISTS for key in self.errors):
            self._require_allowed()

    def _problem_with_typed(self, name: str) -> str:
        listing = self.mcp_listings.get(server := _mcp_server_of(name))
        if listing is None or not listing.ok:
            return ""
        names = [tool.name for tool in listing.tools]
        if name in names:
            return ""
        offered = Truncator(", ".join(names) or "no tools").chars(1000)
        return f"There is no tool “{name}”. The MCP server “{server}” offers {offered}."

    def _require_allowed(self) -> None:
        """Reject a tool that needs approval but is not allowed, unless it is stored that way."""
        allowed, needing_approval = (self.cleaned_data.get(name, []) for name in TOOL_LISTS)
        stored = _not_allowed(self.instance.tools_needing_approval, self.instance.tools)
        for name in _not_allowed(needing_approval, allowed):
            if name not in stored:
                self.add_error(
                    "tools_needing_approval",
                    f"“{name}” needs approval, but it is not an allowed tool. Check its spelling, "
                    "allow it, or remove it from the tools that need approval.",
                )
