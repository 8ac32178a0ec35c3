"""The `manyroom` command: Django's command line, plus starting the private servers."""

import atexit
import gc
import os
import signal
import sys
from contextlib import ExitStack
from importlib.metadata import version

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command, execute_from_command_line
from django.db import OperationalError, ProgrammingError
from psycopg.errors import UndefinedColumn, UndefinedTable

from config.observability.logging import ROLES, install_exception_hooks, set_role
from config.runtime.data_dir import DataDir
from config.runtime.errors import SetupError
from config.runtime.servers import private_servers
from tenants.db.connections import close_pool

USAGE = """\
usage: manyroom COMMAND [--help]

  serve            run everything, by default with a private database and broker
  doctor           check this set-up and report any problems
  backup, restore  write the whole deployment to one file, or restore it
  workspace        create, manage, export, import and delete workspaces
  config           dump a workspace's configuration as YAML, or apply such a file
  knowledge        fill a knowledge base from a folder
  evaluate         run a test set, and exit with an error if a case fails
  cell             list the cells, or drain one
  provider         define a model provider once, and grant it to workspaces
  operator_key     create a key for the operator API
  rotate_encryption_key
                   re-encrypt every stored secret with a new key
  flush_buffers    flush every aggregation buffer now

  web, worker, gateway, scheduler
                   run one role, for a deployment on several machines

Django's commands work too, such as migrate, createsuperuser and changepassword.
`manyroom help --commands` lists them all.
"""

# If `serve` is not running, these commands start the private database while they run.
_ONE_OFF_COMMANDS = {
    "axes_reset_username",
    "backup",
    "cell",
    "changepassword",
    "config",
    "createsuperuser",
    "dbshell",
    "evaluate",
    "flush",
    "flush_buffers",
    "knowledge",
    "migrate",
    "operator_key",
    "provider",
    "rotate_encryption_key",
    "shell",
    "showmigrations",
    "workspace",
}


def main() -> None:
    # At Python's default of 700, imports and the ORM trigger garbage collection too often.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)  # Otherwise Python collects every imported object before it exits.
    os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
    arguments = sys.argv[1:]
    if arguments in ([], ["help"], ["-h"], ["--help"]):
        print(USAGE, end="")
        return
    if arguments in (["version"], ["--version"]):
        print(version("manyroom"))
        return
    set_role(arguments[0])
    try:
        # `doctor` is not a Django command, because those need valid settings.
        if arguments[0] == "doctor":
            from config.ops.doctor.command import doctor

            sys.exit(doctor(arguments[1:]))
        with ExitStack() as stack:
            if not {"-h", "--help"} & set(arguments):
                _prepare_for(arguments, stack)
            execute_from_command_line(["manyroom", *arguments])
    except (SetupError, ImproperlyConfigured) as error:
        sys.exit(f"manyroom: {error}")
    except OperationalError as error:
        sys.exit(f"manyroom: the database cannot be reached: {error}")
    except ProgrammingError as error:
        cause = error.__cause__
        if arguments[0] == "migrate" or not isinstance(cause, UndefinedTable | UndefinedColumn):
            raise
        sys.exit(f"manyroom: {cause.diag.message_primary}. Run `manyroom migrate`.")
    except KeyboardInterrupt:
        sys.exit(130)


def _prepare_for(arguments: list[str], stack: ExitStack) -> None:
    """Set up the signals, logging, data directory and private servers that a command needs.

    The settings read the data directory, so this must run before Django starts.
    """
    data_dir, command = DataDir.from_environment(), arguments[0]
    is_import = arguments[:2] == ["workspace", "import"]
    # These commands must clean up after SIGTERM as they do after Ctrl-C.
    if command in ("workspace", "backup", "restore", "evaluate"):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    if command in ROLES:
        django.setup()
        install_exception_hooks()
    if command == "serve":
        stack.enter_context(data_dir.locked())
    elif command in _ONE_OFF_COMMANDS and not os.environ.get("DATABASE_URL"):
        if not (data_dir.has_database() or is_import):
            raise SetupError(f"{data_dir.path} holds no database yet. Run `manyroom serve` first.")
        if not (data_dir.has_database() and data_dir.is_locked()):
            stack.enter_context(data_dir.locked())
            stack.enter_context(private_servers(data_dir))
            stack.callback(close_pool)
            if is_import:  # An import may be a new deployment's first command.
                django.setup()
                call_command("migrate", verbosity=0, skip_checks=True)
