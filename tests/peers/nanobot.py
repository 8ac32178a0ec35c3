"""nanobot, the fastest peer that we have measured, as an OpenAI-compatible server on loopback."""

import json
import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.peers.install import nanobot_folder
from tests.support.waiting import eventually

MODEL = "bench"


@contextmanager
def running_nanobot(model_url):
    """Gives its base URL and its process id. All but the model is left at its defaults."""
    folder = nanobot_folder()
    with tempfile.TemporaryDirectory(prefix="manyroom-nanobot-") as home:
        config = Path(home, "config.json")
        defaults = {"provider": "custom", "model": MODEL, "workspace": f"{home}/workspace"}
        providers = {"custom": {"apiKey": "none", "apiBase": model_url}}
        config.write_text(json.dumps({"agents": {"defaults": defaults}, "providers": providers}))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # With the tokenizer at hand, it downloads nothing.
        tokenizers = next(folder.glob("tokenizer/litellm/*/tokenizers"))
        with subprocess.Popen(
            [folder / "bin" / "nanobot", "serve", "--config", config, "--port", str(port)],
            env={"PATH": os.defpath, "HOME": home, "TIKTOKEN_CACHE_DIR": str(tokenizers)},
            stdout=subprocess.DEVNULL,
        ) as process:
            try:
                eventually(lambda: process.poll() is not None or _listens(port), 120)
                assert process.poll() is None, "nanobot did not start."
                yield f"http://127.0.0.1:{port}/v1", process.pid
            finally:
                process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
