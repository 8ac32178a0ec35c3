"""Roles that have nothing in common but their settings, and clients that come through the proxy."""

import json
import secrets
import shutil
import subprocess
import uuid
from contextlib import suppress

import requests
from cryptography.fernet import Fernet
from requests.adapters import HTTPAdapter

from tests.peers.outside_servers import PASSWORD, PROXY_ADDRESS
from tests.support.api import Api
from tests.support.deployment import Deployment
from tests.support.ports import free_ports
from tests.support.waiting import eventually


class Machines:
    def __init__(self, outside):
        self.outside, self.roles, self._machines = outside, {}, {}
        self.web_ports = free_ports(2)
        self.address = outside.start_proxy(self.web_ports)
        self.settings = {
            "DATABASE_URL": outside.start_database(),
            "REDIS_URL": outside.start_redis(),
            "MANYROOM_STORAGE_URL": outside.start_bucket(),
            "MANYROOM_SECRET_KEY": secrets.token_hex(32),
            "MANYROOM_ENCRYPTION_KEYS": Fernet.generate_key().decode(),
            "MANYROOM_PUBLIC_URL": self.address,
            "MANYROOM_TRUSTED_PROXIES": PROXY_ADDRESS,
            "AWS_EC2_METADATA_DISABLED": "true",
            "DJANGO_SUPERUSER_PASSWORD": PASSWORD,
            "no_proxy": "*",
        }
        outside.callback(self._clear_up)

    def start(self):
        self.run("migrate")
        self.run("createsuperuser", "--noinput", "--username", "operator", "--email", "o@a.example")
        for number, port in enumerate(self.web_ports):
            self.start_role(f"web-{number}", "web", "--port", str(port))
            self.start_role(f"scheduler-{number}", "scheduler")
        self.start_role("worker", "worker")
        self.start_role("gateway", "gateway")
        self.control = self.api(self.run("operator_key", "Test").strip())
        for port in self.web_ports:
            eventually(lambda port=port: self._is_ready(port), 120)
        eventually(lambda: len(self.outside.query("SELECT FROM tenants_heartbeat")) == 6)

    def start_role(self, name, *arguments):
        machine = self._machines[name] = Deployment(**self.settings)
        with (machine.root / "serve.log").open("w") as log:
            self.roles[name] = machine.spawn(*arguments, stdout=log, stderr=subprocess.STDOUT)

    def stop_role(self, name):
        self.roles[name].terminate()
        return self.roles[name].wait(60)

    def logs(self):
        return {name: machine.output for name, machine in self._machines.items()}

    def local_files(self):
        return [path for each in self._machines.values() for path in each.data_dir.rglob("*")]

    def try_to_run(self, *arguments, **settings):
        machine = Deployment(**self.settings | settings)
        try:
            return machine.run(*arguments, seconds=300)
        finally:
            shutil.rmtree(machine.root)

    def run(self, *arguments):
        result = self.try_to_run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def api(self, key):
        api = Api(key, self.address)
        api._http = self.browser()
        return api

    def workspace(self, made):
        api = self.api(made["api_key"])
        api.slug, api.workspace_id = made.get("slug") or made["workspace"], made["id"]
        return api

    def new_workspace(self):
        slug = f"w-{uuid.uuid4().hex[:8]}"
        return self.workspace(self.control.create("/operator/workspaces", slug=slug))

    def workspace_from(self, *arguments):
        return self.workspace(json.loads(self.run("workspace", *arguments, "--json")))

    def browser(self, own_address="127.0.0.1"):
        browser, adapter = requests.Session(), HTTPAdapter()
        adapter.init_poolmanager(1, 4, source_address=(own_address, 0))
        browser.mount("https://", adapter)
        browser.trust_env, browser.verify = False, self.outside.certificate
        return browser

    def submit(self, browser, path, **form):
        url = self.address + path
        assert browser.get(url).status_code == 200
        form["csrfmiddlewaretoken"] = browser.cookies["csrftoken"]
        return browser.post(url, form, headers={"Origin": self.address})

    def log_in(self, browser, password=PASSWORD):
        return self.submit(browser, "/admin/login/", username="operator", password=password)

    def _is_ready(self, port):
        assert all(role.poll() is None for role in self.roles.values()), self.logs()
        with suppress(OSError):
            return self.browser().get(f"http://127.0.0.1:{port}/readyz").status_code == 200

    def _clear_up(self):
        for name, role in self.roles.items():
            role.kill()
            role.wait()
            print(f"{name}:\n{self._machines[name].output}")
            shutil.rmtree(self._machines[name].root)
