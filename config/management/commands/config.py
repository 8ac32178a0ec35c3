"""The `config` command, which dumps a workspace's configuration and applies a file."""

import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandError

from config.declarative.applying import Result, apply_configuration
from config.declarative.dumping import dump_configuration
from config.declarative.errors import InvalidFile
from config.declarative.reading import ConfigurationFile, read_file
from config.declarative.saving import Caller
from config.declarative.syntax import MAX_BYTES
from tenants.api.errors import as_refusals
from tenants.errors import Refusal
from tenants.lib.text import escape_for_terminal
from tenants.management.errors import as_command_errors
from tenants.models import DEFAULT_CELL, Workspace
from tenants.unit_of_work import unit_of_work
from tenants.workspaces.actions import get_workspace_by_slug


class Command(BaseCommand):
    help = "Write a workspace's configuration as YAML, or make a workspace match such a file."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        actions = parser.add_subparsers(dest="action", required=True)
        actions.add_parser("dump", help="write YAML to standard output").add_argument("slug")
        apply = actions.add_parser("apply", help="make a workspace match a file")
        apply.add_argument("slug")
        apply.add_argument("file", help="a YAML file, or - for standard input")
        apply.add_argument("--dry-run", action="store_true", help="print the diff; save nothing")
        apply.add_argument("--prune", action="store_true", help="delete what the file lacks")
        apply.add_argument(
            "--var", action="extend", nargs="+", metavar="NAME=VALUE", help="set ${NAME}"
        )
        apply.add_argument("--create", action="store_true", help="create a missing workspace")
        apply.add_argument("--cell", default=DEFAULT_CELL, help="the cell of a new workspace")
        apply.add_argument(
            "--address", default="", help="this server's URL for networks, if PUBLIC_URL is not set"
        )

    @as_command_errors()
    @as_refusals()
    def handle(self, *args: Any, action: str, slug: str, **options: Any) -> None:
        if action == "dump":
            with unit_of_work(get_workspace_by_slug(slug).id, even_if_suspended=True):
                text = dump_configuration()
            self.stdout.write(text, ending="")
            return
        try:
            file = read_file(_read(options["file"]), _variables(options["var"] or []), os.environ)
            result = self._apply(slug, file, options)
        except InvalidFile as error:
            message = f"{options['file']} was not applied, and nothing was changed.\n{error}"
            raise CommandError(_printable(message)) from None
        lines = [result.diff, ""] if result.changes else []
        lines += [*result.notes, result.summary]
        if result.api_key:
            lines.append(f"Created the workspace {slug}. API key, shown once: {result.api_key}")
        for each in result.new_secrets:
            place = f"{each.section}: {each.name}"
            lines.append(f"Signing secret of {place}, shown once: {each.signing_secret}")
        self.stdout.write(_printable("\n".join(lines)))

    def _apply(self, slug: str, file: ConfigurationFile, options: dict[str, Any]) -> Result:
        settings = {name: options[name] for name in ("dry_run", "prune")}
        settings["caller"] = Caller(site=options["address"].rstrip("/"))
        existing = Workspace.objects.filter(slug=slug)
        if options["create"] and not existing.exists():
            try:
                with as_refusals():
                    new = Workspace(slug=slug, cell=options["cell"])
                    return apply_configuration(new, file, **settings)
            except Refusal:
                if not existing.exists():  # Otherwise another apply has just created it.
                    raise
        return apply_configuration(get_workspace_by_slug(slug), file, **settings)


def _read(name: str) -> bytes:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as source:
            return source.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"{name} cannot be read: {error.strerror}.") from None


def _variables(assignments: list[str]) -> dict[str, str]:
    variables: dict[str, str] = {}
    for name, equals, value in (each.partition("=") for each in assignments):
        if not equals or name in variables:
            raise CommandError("Give each variable once, as --var NAME=VALUE.")
        variables[name] = value
    return variables


def _printable(text: str) -> str:
    """Escape control characters, which a tenant's names could otherwise send to the terminal."""
    return escape_for_terminal(text, keep="\n\t")
