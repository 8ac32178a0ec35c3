"""The template tag behind the button that signs in through OpenID Connect."""

from django import template
from django.conf import settings

register = template.Library()


@register.simple_tag
def openid_name() -> str:
    """Return the provider's name, or an empty string if OpenID Connect is off."""
    return str(settings.OIDC_NAME) if settings.OIDC_ISSUER else ""
