"""The pipelines app, which loads runner and stage plugins at start-up."""

from django.apps import AppConfig

from tenants.lib.plugins import load_plugins


class PipelinesConfig(AppConfig):
    name = "pipelines"

    def ready(self) -> None:
        from pipelines import dependants  # noqa: F401
        from pipelines.revisions import recording  # noqa: F401
        from pipelines.runners import RUNNERS
        from pipelines.stages import STAGES

        load_plugins("manyroom.runners", RUNNERS)
        load_plugins("manyroom.stages", STAGES)
