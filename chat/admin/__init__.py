"""The admin site's pages for the chat app."""

from chat.admin import contacts, evaluation, feedback, inbox, records, webhooks  # noqa: F401
from chat.schedules import admin as schedules  # noqa: F401
