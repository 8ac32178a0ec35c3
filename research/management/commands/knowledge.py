"""The `knowledge` command, which imports a folder into a knowledge base."""

import time
from argparse import ArgumentParser
from pathlib import Path
from typing import Any
from uuid import UUID

from django.core.management import BaseCommand, CommandError
from tqdm import tqdm

from research.knowledge import folder_import
from research.knowledge.bases import save_base, set_language, summarize_documents
from research.knowledge.documents import delete_document
from research.models import Document, KnowledgeBase
from research.parsers.extensions import EXTENSIONS
from tenants.errors import Fenced, Refusal
from tenants.jobs.heartbeats import live_cells
from tenants.lib.text import escape_for_terminal
from tenants.management.errors import as_command_errors
from tenants.models import Workspace
from tenants.unit_of_work import unit_of_work
from tenants.workspaces.actions import get_workspace_by_slug

POLL_SECONDS = 0.5


class Command(BaseCommand):
    help = "Import a folder into a knowledge base. Run the command again to import changes."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_subparsers(required=True).add_parser("add", help=self.help)
        add.add_argument("slug", metavar="WORKSPACE")
        add.add_argument(
            "base", metavar="BASE", help="the knowledge base's id or name; a new name creates one"
        )
        add.add_argument("folder", metavar="FOLDER", type=Path)
        add.add_argument("--language", help="an ISO 639-1 code (default for a new base: en)")
        add.add_argument(
            "--prune",
            action="store_true",
            help="delete documents whose files are not in the folder",
        )
        add.add_argument(
            "--strict",
            action="store_true",
            help="also exit with status 1 if a file is skipped or has a warning",
        )

    @as_command_errors()
    def handle(self, *args: Any, slug: str, folder: Path, **options: Any) -> None:
        listing = folder_import.list_folder(folder)
        for name, reason in sorted(listing.skipped.items()):
            self._report(name, f"Skipped. {reason}")
        if not (paths := listing.files):
            formats = ", ".join(sorted(EXTENSIONS))
            raise CommandError(f"{folder} is not a folder, or has no file ending in {formats}.")
        workspace = get_workspace_by_slug(slug)
        with unit_of_work(workspace.id):
            base = _get_or_create_base(options["base"], options["language"])
            known = folder_import.known_files(base.id)

        sent, failures = [], {}
        for path in tqdm(paths, "Sending", unit="file"):
            name = folder_import.relative_name(folder, path)
            try:
                if new := folder_import.add_file(
                    workspace.id, base.id, name, path, known.pop(name, None)
                ):
                    sent.append(new.id)
            except Fenced:
                raise
            except (Refusal, OSError) as error:
                failures[name] = getattr(error, "strerror", None) or str(error)
        unchanged = len(paths) - len(sent) - len(failures)
        gone = [row for name, row in known.items() if not listing.has_left_out(name)]
        for document in gone if options["prune"] else ():
            with unit_of_work(workspace.id):
                delete_document(document)

        waiting = _await_indexing(workspace, sent)
        with unit_of_work(workspace.id):
            failed = Document.objects.filter(id__in=sent, status=Document.Status.FAILED)
            failures |= dict(failed.values_list("name", "error"))
            warned = _warnings_of(base, {folder_import.relative_name(folder, p) for p in paths})
            suggested = summarize_documents(base).suggested_language
        for name, reason in sorted(failures.items()):
            self._report(name, reason)
        for name, warnings in sorted(warned.items()):
            for warning in warnings:
                self._report(name, f"Warning. {warning['message']}")
        counts = {
            "indexed": len(paths) - unchanged - len(failures) - waiting,
            "unchanged": unchanged,
            "failed": len(failures),
            "skipped": len(listing.skipped),
            "with warnings": len(warned),
            "hidden or temporary ignored": len(listing.ignored),
            "deleted": len(gone) if options["prune"] else 0,
            "to be indexed once a worker runs": waiting,
        }
        summary = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        self.stdout.write(f"{base.name} ({base.id}): {summary}.")
        if suggested:
            self.stderr.write(
                f"The documents seem to be in the language {suggested}, not {base.language}. "
                f"For better searches, run this command again with --language {suggested}."
            )
        if failures or (options.get("strict") and (listing.skipped or warned)):
            raise SystemExit(1)

    def _report(self, name: str, text: str) -> None:
        # A file's name or content must not send control characters to the terminal.
        line = f"{name}: {text}"
        self.stderr.write(escape_for_terminal(line))


def _warnings_of(base: KnowledgeBase, names: set[str]) -> dict[str, list[dict[str, str]]]:
    """Return the warnings of these files' documents, including the unchanged ones."""
    rows = Document.objects.filter(base=base, status=Document.Status.READY).exclude(warnings=[])
    return {name: each for name, each in rows.values_list("name", "warnings") if name in names}


def _get_or_create_base(name: str, language: str | None) -> KnowledgeBase:
    found = [base for base in KnowledgeBase.objects.all() if name in (base.name, str(base.id))]
    if len(found) > 1:
        raise CommandError(f"{len(found)} knowledge bases have that name. Give the id instead.")
    base = found[0] if found else KnowledgeBase(name=name)
    set_language(base, language or base.language)
    save_base(base)
    return base


def _await_indexing(workspace: Workspace, ids: list[UUID]) -> int:
    """Wait for the documents to be indexed. Return how many are left if no worker is running."""
    total = len(ids)
    with tqdm(desc="Indexing", total=total, unit="file", disable=not ids) as progress:
        while ids:
            with unit_of_work(workspace.id) as unit:
                pending = Document.objects.filter(id__in=ids, status=Document.Status.PENDING)
                ids = list(pending.values_list("id", flat=True))
                has_worker = unit.context.cell in live_cells()
            progress.update(total - len(ids) - progress.n)
            if not has_worker:
                break
            time.sleep(POLL_SECONDS + len(ids) / 5000 if ids else 0)
    return len(ids)
