from importlib import import_module

from django.apps import AppConfig


class ManyroomConfig(AppConfig):
    name = "config"

    def ready(self) -> None:
        import_module("config.celery")  # Any process may have to send a wake-up.
