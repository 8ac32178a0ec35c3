"""The admin site's pages for the chat app."""

from chat.admin import contacts, evaluation, feedback, inbox, records, webhooks  # noqa: F401
