from django.apps import AppConfig


class ToolboxConfig(AppConfig):
    name = "toolbox"

    def ready(self) -> None:
        from toolbox.registry import load_plugin_tools  # It imports models.

        load_plugin_tools()
