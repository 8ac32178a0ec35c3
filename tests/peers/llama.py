"""A real llama.cpp server on loopback. Its model tests protocols, not the quality of answers."""

import re
import secrets
import subprocess
from pathlib import Path

import requests

from tests.peers.install import llama_programs, small_model
from tests.support.waiting import eventually


class LlamaServer:
    model = "smol"
    context_tokens = 512  # Small, so that it overflows in seconds.
    longest_answer_tokens = 64

    def __init__(self, log):
        self.key = secrets.token_hex(16)
        self._log = log
        self._http = requests.Session()
        self._http.trust_env = False
        self._http.headers["Authorization"] = f"Bearer {self.key}"

    def __enter__(self):
        command = [
            *(llama_programs() / "llama-server", "--model", small_model(), "--alias", self.model),
            *("--host", "127.0.0.1", "--port", "0", "--api-key", self.key, "--offline", "--no-ui"),
            *("--ctx-size", self.context_tokens, "--predict", self.longest_answer_tokens),
            *("--parallel", "1", "--threads", "1", "--temp", "0"),
            *("--chat-template-file", Path(__file__).with_name("tools.jinja")),
        ]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        try:
            self.address = eventually(self._announced_address, 120)
            eventually(lambda: self._http.get(f"{self.address}/health", timeout=10).ok, 120)
        except BaseException:
            self.__exit__()
            raise
        self.url = f"{self.address}/v1"
        return self

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.wait()

    def count_tokens(self, text):
        response = self._http.post(f"{self.address}/tokenize", json={"content": text}, timeout=30)
        response.raise_for_status()
        return len(response.json()["tokens"])

    def _announced_address(self):
        output = self._log.read_text(errors="replace")
        assert self._process.poll() is None, output
        found = re.search(r"listening on (http://127\.0\.0\.1:\d+)\s", output)
        return found and found[1]
