class SetupError(Exception):
    """Manyroom cannot start. The message says why, and what to do about it."""
