"""The `provider` command, which manages the operator's shared providers."""

import json
import os
from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from django.core.management import BaseCommand

from providers import sharing
from providers.api import SharedProviderSerializer
from providers.models import Provider, SharedProvider
from providers.profiles import PROFILES, with_preset
from tenants.context import COMMAND_LINE
from tenants.errors import Invalid, NotFound
from tenants.management.errors import as_command_errors
from tenants.workspaces.actions import get_workspace_by_slug

_SETTINGS = (
    *("kind", "profile", "base_url", "timeout_seconds"),
    *("allowed_models", "prices", "extra_body_keys", "all_workspaces"),
)
_ACTIONS = {
    "list": "List the shared providers.",
    "create": "Define a provider.",
    "change": "Change a provider, for all its workspaces at once.",
    "grant": "Let workspaces use a provider.",
    "revoke": "Stop workspaces from using a provider.",
    "uses": "List the pipelines and knowledge bases that use a provider.",
    "delete": "Delete a provider.",
}


class Command(BaseCommand):
    help = "Define a provider once, and grant it to workspaces."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        for name, about in _ACTIONS.items():
            action = actions.add_parser(name, help=about)
            if name != "list":
                action.add_argument("name")
            if name in ("grant", "revoke"):
                action.add_argument("slugs", nargs="+", metavar="SLUG")
            if name in ("create", "change"):
                _add_settings(action)
            if name in ("change", "revoke", "delete"):
                action.add_argument(
                    "--force", action="store_true", help="do it even if a workspace depends on it"
                )
            if name not in ("uses", "delete"):
                action.add_argument("--json", action="store_true", help="print JSON")

    @as_command_errors()
    def handle(self, *args: Any, action: str, **options: Any) -> None:
        if action == "list":
            for each in SharedProvider.objects.all():
                self.show(each, [], options["json"])
            return
        if action == "create":
            new = SharedProvider(name=options["name"], **with_preset(_settings(options)))
            self.show(new, sharing.create_shared_provider(new, COMMAND_LINE), options["json"])
            return
        if not (shared := SharedProvider.objects.filter(name=options["name"]).first()):
            raise NotFound(f"There is no shared provider “{options['name']}”.")
        force = options.get("force", False)
        if action == "uses":
            self.stdout.write("\n".join(map(str, sharing.find_uses(shared))) or "Nothing uses it.")
        elif action == "delete":
            sharing.delete_shared_provider(shared, COMMAND_LINE, force=force)
            self.stdout.write(f"Deleted “{shared}”.")
        else:
            changes = _settings(options)
            if action != "change":
                changes[action] = [get_workspace_by_slug(slug).id for slug in options["slugs"]]
            result = sharing.change_shared_provider(shared.id, COMMAND_LINE, force=force, **changes)
            self.show(*result, options["json"])

    def show(self, shared: SharedProvider, notes: list[str], as_json: bool) -> None:
        data = SharedProviderSerializer(shared).data
        if as_json:
            self.stdout.write(json.dumps({**data, "notes": notes}))
            return
        granted = "all" if shared.all_workspaces else ", ".join(data["workspaces"]) or "none"
        summary = f"{shared}: models {', '.join(shared.allowed_models)}; workspaces {granted}"
        self.stdout.write("\n".join([summary, *notes]))


def _add_settings(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--profile", choices=PROFILES, help="the vendor, which gives a default URL and kind")
    add("--kind", choices=Provider.Kind.values)
    add("--base-url", metavar="URL")
    add("--key-env", metavar="VARIABLE", help="the environment variable that holds the API key")
    add("--timeout-seconds", type=int, metavar="N")
    add("--models", dest="allowed_models", nargs="+", metavar="MODEL", help="all allowed models")
    add("--prices", type=json.loads, metavar="JSON", help='{"MODEL": {"input": 1, "output": 4}}')
    add("--extra-body-keys", nargs="*", metavar="KEY", help="more keys that pipelines may set")
    add("--all-workspaces", action=BooleanOptionalAction, help="grant it to future ones too")


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    given = {name: options[name] for name in _SETTINGS if options.get(name) is not None}
    if variable := options.get("key_env"):
        if variable not in os.environ:
            # The value is not quoted, in case the key itself was given by mistake.
            raise Invalid("The environment variable that --key-env names is not set.")
        given["api_key"] = os.environ[variable]
    return given
