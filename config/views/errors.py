"""Responses to errors outside a view: HTML pages for the admin site, and JSON for other paths."""

from django.conf import settings
from django.core.exceptions import (
    DisallowedHost,
    RequestDataTooBig,
    TooManyFieldsSent,
    TooManyFilesSent,
)
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.views import defaults
from starlette.responses import HTMLResponse, Response

from tenants.errors import Refusal
from tenants.lib.web.asgi import error_headers, error_response

_PAGE_PATHS = ("/admin/", "/invitations/", "/accounts/")
_REFUSAL_PAGES = {
    408: ("The form did not arrive in time", "Check your connection, go back, and send it again."),
    413: ("The form is too large", "Go back, and send less at once."),
    503: ("The server cannot take this now", "Go back, and repeat it in a moment."),
}


def refusal_response(path: str, refusal: Refusal) -> Response:
    """Return the ASGI response to a request that was refused before it reached Django."""
    if not (path.startswith(_PAGE_PATHS) and refusal.status in _REFUSAL_PAGES):
        return error_response(refusal)
    heading, advice = _REFUSAL_PAGES[refusal.status]
    page = _page(heading, f"{refusal} Nothing was saved. {advice}")
    return HTMLResponse(page, refusal.status, error_headers(refusal))


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, DisallowedHost):
        return _error(400, "unknown_host", "Add this host name to MANYROOM_ALLOWED_HOSTS.")
    if not request.path.startswith(_PAGE_PATHS):
        return _error(400, "bad_request", "The request cannot be read.")
    if isinstance(exception, RequestDataTooBig | TooManyFieldsSent | TooManyFilesSent):
        heading, advice = _REFUSAL_PAGES[413]
        problem = (
            f"A form can hold {settings.DATA_UPLOAD_MAX_NUMBER_FILES} files, "
            f"{settings.DATA_UPLOAD_MAX_NUMBER_FIELDS:,} fields and "
            f"{settings.MAX_BODY_BYTES >> 20} MiB of text."
        )
        return HttpResponse(_page(heading, f"{problem} Nothing was saved. {advice}"), status=400)
    advice = "Nothing was saved. Go back, reload the page, and try again."
    return HttpResponse(_page("The request cannot be read", advice), status=400)


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path.startswith("/admin/"):
        return defaults.page_not_found(request, exception)
    hint = " Routes have no trailing slash." if request.path.endswith("/") else ""
    return _error(404, "not_found", f"There is no such route or object.{hint}")


def disabled_view(request: HttpRequest) -> HttpResponse:
    raise Http404


def server_error(request: HttpRequest) -> HttpResponse:
    if request.path.startswith("/admin/"):
        return defaults.server_error(request)
    return _error(500, "internal_error", "Something went wrong. The server's log has the details.")


def _page(heading: str, advice: str) -> str:
    return render_to_string("tenants/error.html", {"heading": heading, "advice": advice})


def _error(status: int, code: str, message: str) -> HttpResponse:
    return JsonResponse({"error": {"code": code, "message": message}}, status=status)
