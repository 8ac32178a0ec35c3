"""Fetching the peers and a small model into `.peers/`, once. Delete that folder to start over."""

import asyncio
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
FOLDER = CHECKOUT / ".peers"
LARK_SDK = "lark-oapi==1.7.5"
LLAMA_CPP = "llama.cpp * cpu*"
NANOBOT = "nanobot-ai[api]==0.3.5"
OIDC_PROVIDER = "oidc-provider@9.16.1"
WHISPER_PACKAGES = ["torch==2.13.0", "transformers", "av"]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def llama_programs():
    return _made_once("llama.cpp", _install_llama_cpp) / "bin"


def synapse_python():
    return _made_once("synapse", _install_synapse) / "bin" / "python"


def lark_python():
    return _made_once("lark", _install_lark) / "bin" / "python"


def nanobot_folder():
    return _made_once("nanobot", _install_nanobot)


def whisper_python():
    return _made_once("whisper", _install_whisper) / "bin" / "python"


def teams_sdk_python():
    return _made_once("teams-sdk", _install_teams_sdk) / "bin" / "python"


def ocr_python():
    if find_spec("rapidocr"):
        return sys.executable
    return _made_once("ocr", _install_ocr) / "bin" / "python"


def oidc_provider_folder():
    return _made_once("oidc-provider", _install_oidc_provider)


def server_programs():
    return _made_once("servers", _install_servers) / "bin"


def mailpit_program():
    return _made_once("mailpit", _install_mailpit) / "bin" / "mailpit"


def small_model():
    converter, programs = _made_once("converter", _install_converter) / "bin", llama_programs()

    def convert(folder):
        folder.mkdir()
        with tempfile.TemporaryDirectory(dir=folder) as source:
            full = Path(source) / "f16.gguf"
            _run(converter / "hf", "download", MODEL, *MODEL_FILES, "--local-dir", source)
            _run(converter / "python", Path(__file__).with_name("to_gguf.py"), source, full)
            _run(programs / "llama-quantize", full, folder / "q8.gguf", "Q8_0")

    return _made_once("smollm2", convert) / "q8.gguf"


def _made_once(name, make):
    """Marked only when whole, so that an interrupted run is done again."""
    folder = FOLDER / name
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            (folder / ".finished").touch()
    return folder


def _run(*command):
    subprocess.run(command, cwd=CHECKOUT, check=True, timeout=1800)


def _install_converter(folder):
    _run(sys.executable, "-m", "venv", folder)
    _run(folder / "bin" / "pip", "install", "--quiet", "gguf", "numpy", "huggingface_hub>=1")


def _install_synapse(folder):
    _run(sys.executable, "-m", "venv", folder)
    _run(folder / "bin" / "pip", "install", "--quiet", "matrix-synapse")


def _install_lark(folder):
    _run(sys.executable, "-m", "venv", folder)
    _run(folder / "bin" / "pip", "install", "--quiet", "--no-compile", LARK_SDK)


def _install_nanobot(folder):
    _run(sys.executable, "-m", "venv", folder)
    install = [folder / "bin" / "pip", "install", "--quiet"]
    _run(*install, NANOBOT)
    _run(*install, "--no-deps", "--no-compile", "--target", folder / "tokenizer", "litellm")


def _install_whisper(folder):
    _run(sys.executable, "-m", "venv", folder)
    _run(folder / "bin" / "pip", "install", "--quiet", *WHISPER_PACKAGES)


def _install_teams_sdk(folder):
    _run(sys.executable, "-m", "venv", folder)
    packages = ["botframework-connector==4.17.1", "aiohttp"]
    _run(folder / "bin" / "pip", "install", "--quiet", "--no-compile", *packages)


def _install_ocr(folder):
    _run(sys.executable, "-m", "venv", folder)
    _run(folder / "bin" / "pip", "install", "--quiet", "--editable", ".[ocr]")


def _install_llama_cpp(folder):
    _run(sys.executable, "-m", __name__, folder, LLAMA_CPP)


def _install_oidc_provider(folder):
    _run(sys.executable, "-m", __name__, folder, "nodejs 22.*")
    npm = [folder / "bin" / "node", folder / "bin" / "npm"]
    _run(*npm, "install", "--prefix", folder, "--no-audit", "--no-fund", OIDC_PROVIDER)


def _install_servers(folder):
    _run(sys.executable, "-m", __name__, folder, "nginx", "redis-server", "seaweedfs")


def _install_mailpit(folder):
    _run(sys.executable, "-m", __name__, folder, "mailpit")


async def _install_from_conda_forge(prefix, packages):
    import rattler

    with tempfile.TemporaryDirectory(dir=prefix.parent) as downloads:
        gateway = rattler.Gateway(cache_dir=Path(downloads, "index"))
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(
            ["conda-forge"], packages, gateway=gateway, virtual_packages=machine
        )
        await rattler.install(records, prefix, cache_dir=Path(downloads, "packages"))


if __name__ == "__main__":
    asyncio.run(_install_from_conda_forge(Path(sys.argv[1]), sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down around them.
