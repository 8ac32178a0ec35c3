"""The `workspace` command, which creates and manages workspaces."""

import json
import sys
from argparse import SUPPRESS, ArgumentParser
from decimal import Decimal, InvalidOperation
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand
from django.urls import reverse

from tenants.auth.emails import mail_invitation
from tenants.auth.mail import MailNotSent
from tenants.auth.members import invite
from tenants.context import COMMAND_LINE
from tenants.jobs.heartbeats import live_cells
from tenants.lib.money import dollars_to_json
from tenants.management import export_import_delete
from tenants.management.errors import as_command_errors
from tenants.models import DEFAULT_CELL, Invitation, Workspace
from tenants.permissions import ALL_SCOPES, Role
from tenants.unit_of_work import Quotas, unit_of_work
from tenants.workspaces.actions import change_workspace, create_workspace, get_workspace_by_slug
from tenants.workspaces.placement import move_workspace, resume_workspace, suspend_workspace


class Command(BaseCommand):
    help = "Create and manage workspaces."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)

        def action(name: str, description: str) -> ArgumentParser:
            subparser = actions.add_parser(name, help=description, description=description)
            subparser.add_argument("--json", action="store_true", help="print JSON")
            if name not in ("list", "import"):
                subparser.add_argument("slug")
            return subparser

        create = action("create", "Create a workspace, and print its first API key.")
        create.add_argument("--name", default="")
        create.add_argument("--cell", default=DEFAULT_CELL)
        move = action("move", "Move a workspace to a cell, and increment its generation.")
        move.add_argument("--cell", required=True)
        move.add_argument(
            "--force", action="store_true", help="move even if no worker serves the cell"
        )
        action("suspend", "Reject a workspace's requests, and pause its unfinished work.")
        action("resume", "Resume a suspended workspace.")
        action("list", "Show every workspace and its placement.")
        inviting = action("invite", "Print a link that lets one person join within 7 days.")
        inviting.add_argument("--role", choices=Role.values, default=Role.OWNER.value)
        site = settings.PUBLIC_URL or "http://127.0.0.1:8000"
        inviting.add_argument("--address", default=site, help=f"default: {site}")
        inviting.add_argument("--email", default="", help="also mail the link to this address")
        quotas = action("quotas", "Show or set a workspace's limits. `none` removes a limit.")
        for name in Quotas._fields:
            kind = dollars if name == "monthly_cost" else limit
            quotas.add_argument(f"--{name.replace('_', '-')}", type=kind, default=SUPPRESS)
        export_import_delete.add_export_arguments(
            action("export", "Write a workspace to an archive.")
        )
        export_import_delete.add_import_arguments(
            action("import", "Create a workspace from an archive, and print a new API key.")
        )
        deleting = action("delete", "Delete a workspace with all its rows and files.")
        deleting.add_argument("--yes", action="store_true", help="do not ask for the slug again")

    @as_command_errors()
    def handle(self, *args: Any, action: str, slug: str = "", **options: Any) -> None:
        self.as_json = options["json"]
        match action:
            case "create":
                workspace = Workspace(slug=slug, name=options["name"], cell=options["cell"])
                self.show(workspace, api_key=create_workspace(workspace))
            case "move":
                workspace = get_workspace_by_slug(slug)
                self.show(move_workspace(workspace, options["cell"], force=options["force"]))
            case "suspend":
                self.show(suspend_workspace(get_workspace_by_slug(slug)))
            case "resume":
                self.show(resume_workspace(get_workspace_by_slug(slug)))
            case "list":
                for workspace in Workspace.objects.all():
                    self.show(workspace)
            case "invite":
                workspace = get_workspace_by_slug(slug)
                with unit_of_work(workspace.id):
                    invitation = Invitation(role=options["role"], email=options["email"])
                    token = invite(invitation, ALL_SCOPES)
                url = options["address"].rstrip("/") + reverse("invitation", args=[token])
                self.report({"url": url}, url)
                if invitation.email and (error := mail_invitation(invitation, token, workspace)):
                    raise MailNotSent(f"The link works, but no mail was sent. {error}")
            case "quotas":
                changes = {name: options[name] for name in Quotas._fields if name in options}
                workspace = change_workspace(
                    get_workspace_by_slug(slug).id, COMMAND_LINE, **changes
                )
                limits = {name: getattr(workspace, name) for name in Quotas._fields}
                limits["monthly_cost"] = dollars_to_json(workspace.monthly_cost)
                lines = "\n".join(f"{name}: {limit or 'none'}" for name, limit in limits.items())
                self.report(limits, lines)
            case "export":
                self.report(*export_import_delete.run_export(get_workspace_by_slug(slug), options))
            case "import":
                imported = export_import_delete.run_import(slug, options)
                self.show(imported.workspace, api_key=imported.api_key, to_do=imported.to_do)
                for task in imported.to_do:
                    print(f"To do: {task}", file=sys.stderr)
            case "delete":
                self.report(
                    *export_import_delete.run_delete(get_workspace_by_slug(slug), options["yes"])
                )

    def report(self, facts: dict[str, Any], sentence: str) -> None:
        self.stdout.write(json.dumps(facts) if self.as_json else sentence)

    def show(self, workspace: Workspace, **more: Any) -> None:
        facts = {
            "workspace": workspace.slug,
            "id": str(workspace.id),
            "cell": workspace.cell,
            "state": workspace.state,
            "generation": workspace.generation,
            **more,
        }
        if "api_key" in more and workspace.cell not in {DEFAULT_CELL, *live_cells()}:
            self.stderr.write(
                f"Nothing is answered until a worker serves the cell {workspace.cell}."
            )
        summary = "{workspace}: {state} in cell {cell}, generation {generation}".format(**facts)
        if "api_key" in more:
            summary += f"\nAPI key, shown only now: {more['api_key']}"
        self.report(facts, summary)


def limit(text: str) -> int | None:
    return None if text == "none" else int(text)


def dollars(text: str) -> Decimal | None:
    try:
        return None if text == "none" else Decimal(text)
    except InvalidOperation:
        raise ValueError(text) from None
