"""The authentication backend of the admin site."""

from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied


class PreferencesBackend(ModelBackend):
    """Load a user together with their preferences, so that these cost a page no query."""

    def authenticate(self, *args: Any, **credentials: Any) -> Any:
        if user := super().authenticate(*args, **credentials):
            return user
        raise PermissionDenied  # `ModelBackend` would otherwise hash the same password again.

    def get_user(self, user_id: Any) -> User | None:
        user = User.objects.select_related("preferences").filter(pk=user_id).first()
        return user if user and self.user_can_authenticate(user) else None
