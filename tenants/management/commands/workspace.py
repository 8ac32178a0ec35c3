import json
from argparse import ArgumentParser
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management import BaseCommand, CommandError

from tenants.errors import Refusal
from tenants.models import DEFAULT_CELL, Workspace
from tenants.placement import move_workspace, resume_workspace, suspend_workspace
from tenants.workspaces import create_workspace, workspace_named


class Command(BaseCommand):
    help = "Create, list, move, suspend or resume workspaces."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)

        def action(name: str, description: str) -> ArgumentParser:
            subparser = actions.add_parser(name, help=description, description=description)
            subparser.add_argument("--json", action="store_true", help="print JSON")
            if name != "list":
                subparser.add_argument("slug")
            return subparser

        create = action("create", "Make a workspace, and print its first API key.")
        create.add_argument("--name", default="")
        create.add_argument("--cell", default=DEFAULT_CELL)
        move = action("move", "Place a workspace in a cell, and raise its generation.")
        move.add_argument("--cell", required=True)
        move.add_argument("--force", action="store_true", help="even if no worker serves the cell")
        action("suspend", "Refuse a workspace's requests, and hold its unfinished work.")
        action("resume", "Undo a suspension.")
        action("list", "Show every workspace and its placement.")

    def handle(self, *args: Any, action: str, slug: str = "", **options: Any) -> None:
        self.as_json = options["json"]
        try:
            match action:
                case "create":
                    workspace = Workspace(slug=slug, name=options["name"], cell=options["cell"])
                    self.show(workspace, api_key=create_workspace(workspace))
                case "move":
                    workspace = workspace_named(slug)
                    self.show(move_workspace(workspace, options["cell"], force=options["force"]))
                case "suspend":
                    self.show(suspend_workspace(workspace_named(slug)))
                case "resume":
                    self.show(resume_workspace(workspace_named(slug)))
                case "list":
                    for workspace in Workspace.objects.all():
                        self.show(workspace)
        except Refusal as refusal:
            raise CommandError(refusal) from None
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from None

    def show(self, workspace: Workspace, **secrets: str) -> None:
        facts = {
            "workspace": workspace.slug,
            "id": str(workspace.id),
            "cell": workspace.cell,
            "state": workspace.state,
            "generation": workspace.generation,
            **secrets,
        }
        if self.as_json:
            self.stdout.write(json.dumps(facts))
            return
        self.stdout.write(
            "{workspace}: {state} in cell {cell}, generation {generation}".format(**facts)
        )
        if secrets:
            self.stdout.write(f"API key, shown only now: {secrets['api_key']}")
