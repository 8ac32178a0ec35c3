"""The e-mail adapter, which reads a mailbox by IMAP and replies by SMTP."""

from bots.adapters.email.adapter import EmailAdapter

__all__ = ["EmailAdapter"]
