"""The product's own settings, on a data directory that lasts for one test run."""

import atexit
import os
import shutil
import sys
from contextlib import ExitStack

from config.runtime.data_dir import DataDir
from tests.support.deployment import IGNORED_ENVIRONMENT, new_folder

# Without a bytecode cache, each parallel process and each subprocess would compile the code again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

for name in list(os.environ):
    if IGNORED_ENVIRONMENT.match(name):
        del os.environ[name]
os.environ["MANYROOM_DATA_DIR"] = str(new_folder())
os.environ["MANYROOM_ALLOWED_PRIVATE_NETWORKS"] = "127.0.0.1/32"

_stack = ExitStack()
atexit.register(_stack.close)
_stack.callback(shutil.rmtree, os.environ["MANYROOM_DATA_DIR"])
_stack.enter_context(DataDir.from_environment().locked())

from config.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # Or each new test client would list every static file.
