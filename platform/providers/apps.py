"""The providers app, which keeps shared providers in step with new and deleted workspaces."""

from django.apps import AppConfig


class ProvidersConfig(AppConfig):
    name = "providers"

    def ready(self) -> None:
        from providers.sharing import add_granted_providers, forget_workspace
        from tenants.workspaces.actions import CREATION_HOOKS
        from tenants.workspaces.deletion import CLEANUP_HOOKS

        CREATION_HOOKS.append(add_granted_providers)
        CLEANUP_HOOKS.append(forget_workspace)
