"""One real Chromium, logged in once, on the shared deployment."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

pytest.register_assert_rewrite("tests.browser.pages")

from tests.browser.pages import Visit  # noqa: E402

PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
QUIET = [
    *("--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--disable-quic", "--no-first-run", "--disable-gpu"),
]


@pytest.fixture(scope="session", autouse=True)
def chromium_path():
    if path := next(filter(None, map(shutil.which, PROGRAMS)), None):
        return path
    give_up = pytest.fail if "CI" in os.environ else pytest.skip
    return give_up(f"The browser tests need one of these on PATH: {', '.join(PROGRAMS)}")


# Not for the whole session: Django refuses queries while playwright's event loop is running.
@pytest.fixture(scope="package")
def browser(chromium_path):
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=QUIET)


@pytest.fixture(scope="package")
def logged_in(browser, deployment):
    context = browser.new_context(base_url=deployment.address)
    context.request.get("/admin/login/")
    form = {
        "username": deployment.credentials["admin_username"],
        "password": deployment.credentials["admin_password"],
        "csrfmiddlewaretoken": context.cookies()[0]["value"],
    }
    assert context.request.post("/admin/login/", form=form, max_redirects=0).status == 302
    return context


@pytest.fixture
def visit(logged_in, deployment, model):
    with Visit(logged_in, deployment, model) as visit:
        yield visit


@pytest.fixture
def anonymous_visit(browser, deployment, model):
    with (
        browser.new_context(base_url=deployment.address) as context,
        Visit(context, deployment, model) as visit,
    ):
        yield visit


@pytest.fixture
def live_beside_browser(request, monkeypatch):
    """Django takes playwright's idle event loop for async code, and would refuse every query."""
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")
    return request.getfixturevalue("live")
