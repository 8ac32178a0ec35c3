"""The message index, and the searches that use it."""
