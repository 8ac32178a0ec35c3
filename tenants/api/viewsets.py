from collections.abc import Collection
from typing import Any

from rest_framework import mixins, viewsets
from rest_framework.request import Request
from rest_framework.serializers import BaseSerializer

from tenants.access import Access
from tenants.configuration import delete_configuration, save_configuration
from tenants.unit_of_work import unit_of_work


class TenantViewSet(viewsets.GenericViewSet):
    """Runs each request in the caller's unit of work, which commits before the reply is sent."""

    lookup_value_converter = "uuid"
    ordered_by = "created_at"
    opens_own_units: Collection[str] = ()
    """The actions that use the network or storage, which no unit of work may wait for."""

    @property
    def access(self) -> Access:
        assert isinstance(self.request.auth, Access)
        return self.request.auth

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        request.data  # noqa: B018 - parsed now, so that no transaction waits for it
        method = str(request.method).lower()
        if method in self.action_map and self.action not in self.opens_own_units:
            setattr(self, method, unit_of_work(self.access.workspace_id)(getattr(self, method)))


class ConfigurationViewSet(
    mixins.CreateModelMixin,
    mixins.ListModelMixin,
    mixins.RetrieveModelMixin,
    mixins.UpdateModelMixin,
    mixins.DestroyModelMixin,
    TenantViewSet,
):
    def get_queryset(self) -> Any:
        rows = super().get_queryset()
        # A change writes the whole row, so two at once must take turns.
        return rows.select_for_update(no_key=True) if "update" in self.action else rows

    def perform_create(self, serializer: BaseSerializer) -> None:
        serializer.instance = self.get_queryset().model()
        self.perform_update(serializer)

    def perform_update(self, serializer: BaseSerializer) -> None:
        assert serializer.instance is not None
        for name, value in serializer.validated_data.items():
            setattr(serializer.instance, name, value)
        save_configuration(serializer.instance)

    def perform_destroy(self, instance: Any) -> None:
        delete_configuration(instance)
