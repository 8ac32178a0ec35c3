#!/usr/bin/env python
import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parent / "platform"))

from config.cli import main

if __name__ == "__main__":
    main()
