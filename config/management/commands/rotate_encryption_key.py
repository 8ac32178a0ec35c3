"""The `manyroom rotate_encryption_key` command."""

import json
from argparse import ArgumentParser
from typing import Any

from cryptography.fernet import Fernet
from django.conf import settings
from django.core.management import BaseCommand, CommandError

from config.runtime.data_dir import try_lock
from tenants.management.errors import as_command_errors
from tenants.models import Workspace
from tenants.workspaces.key_rotation import reencrypt_deployment, reencrypt_workspace


class Command(BaseCommand):
    help = (
        "Re-encrypt every stored secret with a new key, while Manyroom runs. If "
        "MANYROOM_ENCRYPTION_KEYS is set, its first key is the new one. Otherwise one is generated."
    )
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--drop-old",
            action="store_true",
            help="afterwards, delete the earlier generated keys, which older backups need",
        )

    @as_command_errors()
    def handle(self, *args: Any, drop_old: bool, **options: Any) -> None:
        if settings.ENCRYPTION_KEYS and drop_old:
            raise CommandError("Remove old keys from MANYROOM_ENCRYPTION_KEYS yourself.")
        if settings.ENCRYPTION_KEYS:
            self.reencrypt()
            return
        # With two rotations at once, one could drop a key that the other's rows still use.
        with (settings.DATA_DIR.path / "rotation.lock").open("a") as lock:
            if not try_lock(lock):
                raise CommandError("Another rotation is running. Wait for it to end.")
            new = Fernet.generate_key().decode()
            self.store_keys([new, *settings.DATA_DIR.read_secrets()["encryption_keys"]])
            self.reencrypt()
            if drop_old:
                self.store_keys([new])

    def reencrypt(self) -> None:
        rows = sum(map(reencrypt_workspace, Workspace.objects.all())) + reencrypt_deployment()
        self.stdout.write(f"Rewrote the secrets of {rows:,} rows under the newest key.")

    def store_keys(self, keys: list[str]) -> None:
        secrets = settings.DATA_DIR.read_secrets() | {"encryption_keys": keys}
        settings.DATA_DIR.write_private(settings.SECRETS_FILE.name, json.dumps(secrets, indent=2))
