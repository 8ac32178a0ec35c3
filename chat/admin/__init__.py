from chat.admin import inbox, records  # noqa: F401
