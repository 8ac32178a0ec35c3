"""Turns a model's Markdown into messages that a chat network accepts.

`parsing` reads it into blocks, `fitting` reduces them to what the network can show, `splitting`
chooses the cuts and `rendering` writes each part. Text is cut before any markup is written, so
every part is whole by construction.
"""

from bots.markup.splitting import split
from bots.markup.syntax import Dialect, Part

__all__ = ["Dialect", "Part", "split"]
