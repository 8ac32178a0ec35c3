"""Run a real `manyroom serve`, with all of its processes."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg
import redis
import requests

from config.runtime.data_dir import DataDir
from tests.support.api import Api
from tests.support.database_template import copy_migrated_database
from tests.support.waiting import eventually

# These variables from a developer's shell must not affect a test.
IGNORED_ENVIRONMENT = re.compile(
    r"MANYROOM_(?!CACHE_DIR)|DATABASE_URL|REDIS_URL|OPENAI_API_KEY|EMAIL_|DEFAULT_FROM_EMAIL"
)


def new_folder():
    """Create a temporary folder in /tmp. Under root, PostgreSQL's user cannot enter pytest's."""
    return Path(tempfile.mkdtemp(prefix="manyroom-test-", dir="/tmp"))


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def paused(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


class Deployment:
    def __init__(self, *arguments, command=None, **environment):
        self.root = new_folder()
        self.root.chmod(0o755)
        self.data_dir = Path(environment.get("MANYROOM_DATA_DIR") or self.root / "data")
        self.arguments = arguments
        self.command = command or [sys.executable, "-m", "config"]
        self.environment = {
            **{k: v for k, v in os.environ.items() if not IGNORED_ENVIRONMENT.match(k)},
            "MANYROOM_DATA_DIR": str(self.data_dir),
            "MANYROOM_SCRATCH_DIR": str(self.root / "scratch"),
            "MANYROOM_ALLOWED_PRIVATE_NETWORKS": "127.0.0.1/32",
            # Without a bytecode cache, every process would compile the code again.
            "PYTHONDONTWRITEBYTECODE": "",
            **environment,
        }
        self.port = 0
        self.supervisor = None
        self._log = self.root / "serve.log"

    def __enter__(self):
        try:
            if self.data_dir == self.root / "data" and not self.data_dir.exists():
                # A test of the very first start passes its own data directory and skips this.
                with (data_dir := DataDir(self.data_dir)).locked():
                    copy_migrated_database(data_dir)
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.stop()
        print(self.output)
        shutil.rmtree(self.root)

    @property
    def output(self):
        return self._log.read_text()

    def start(self):
        """Start the deployment. A restart listens on the same port as the first start."""
        with self._log.open("w") as log:
            self.supervisor = self.spawn(
                "serve", "--port", str(self.port), *self.arguments, stdout=log, stderr=log
            )
        eventually(lambda: "Ctrl-C" in self.output or self.supervisor.poll() is not None, 300)
        assert self.supervisor.poll() is None, self.output
        self.address, self.port = re.search(r"ready at (\S+:(\d+))", self.output).groups()
        self.credentials = json.loads((self.data_dir / "credentials.json").read_text())
        self.api = Api(self.credentials["api_key"], self.address)
        return self

    def stop(self):
        if self.supervisor and self.supervisor.poll() is None:
            self.supervisor.send_signal(signal.SIGINT)
            self.supervisor.wait(60)

    def kill_everything(self):
        processes = self.processes()
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.supervisor.wait()
        eventually(lambda: not any(map(is_running, processes)))

    def spawn(self, *arguments, **options):
        command = [*self.command, *arguments]
        return subprocess.Popen(command, env=self.environment, cwd=self.root, text=True, **options)

    def run(self, *arguments, seconds=60):
        """Run another `manyroom` command on this deployment, and return its result."""
        process = self.spawn(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        output = process.communicate(timeout=seconds)
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def new_workspace(self, *options):
        result = self.run("workspace", "create", f"w-{uuid.uuid4().hex[:8]}", "--json", *options)
        assert result.returncode == 0, result.stderr
        created = json.loads(result.stdout)
        api = Api(created["api_key"], self.address)
        api.slug, api.workspace_id = created["workspace"], created["id"]
        return api

    def log_in(self):
        """Return an HTTP session that is logged in as the first admin."""
        browser, url = requests.Session(), f"{self.address}/admin/login/"
        browser.trust_env = False
        form = {name: self.credentials[f"admin_{name}"] for name in ("username", "password")}
        browser.post(url, {**form, "csrfmiddlewaretoken": browser.get(url).cookies["csrftoken"]})
        return browser

    def processes(self):
        supervisor = psutil.Process(self.supervisor.pid)
        return [supervisor, *supervisor.children(recursive=True)]

    def process(self, name):
        """Return one of the supervisor's children: postgres, valkey, web, worker or scheduler."""
        return psutil.Process(eventually(lambda: self._pid(name)))

    def _pid(self, name):
        """Return a process's id, or None while it waits for its restart."""
        return json.loads((self.data_dir / "processes.json").read_text()).get(name, {}).get("pid")

    def kill_and_await(self, *names):
        """Kill some of the supervisor's children, and wait until it has restarted them."""
        killed = {name: self._pid(name) for name in names}
        for pid in killed.values():
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: all(self._pid(n) not in (pid, None) for n, pid in killed.items()))
        eventually(self.is_ready)

    def is_ready(self):
        with suppress(OSError):
            return self.api.request("GET", f"{self.address}/readyz").status_code == 200
        return False

    def database(self, user="manyroom"):
        host = str((self.data_dir / "run").resolve())
        return psycopg.connect(host=host, port=5432, user=user, dbname="manyroom", autocommit=True)

    def broker(self):
        return redis.Redis(unix_socket_path=str(self.data_dir / "run" / "valkey.sock"))
