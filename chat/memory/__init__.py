"""The facts that a bot keeps about a contact."""
