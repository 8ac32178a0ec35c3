"""Shared fixtures. Tests really commit, each in its own workspace, so nothing is rolled back."""

import gc

import pytest
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from chat.sessions.actions import sessions_not_reset
from chat.sessions.publish import close_layer
from chat.usage import refusals
from config.runtime.servers import private_servers
from research.subprocesses import answering_pool, indexing_pool
from tenants.db.connections import close_pool
from tenants.jobs.event_loop import run_on_loop
from tenants.jobs.executor import until_idle
from tenants.outbound import close_clients
from tests.support.database_template import copy_migrated_database
from tests.support.deployment import Deployment
from tests.support.live import LiveTenant, serving
from tests.support.servers import CallbackServer, ModelServer
from tests.support.tenant import Tenant
from tests.support.toolbox import own_holder
from tests.support.waiting import eventually
from toolbox.scratch import manager

gc.set_threshold(50_000)

# At a lower priority, these subprocesses would get almost no CPU while other tests run.
indexing_pool._niceness = answering_pool._niceness = 0

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
hypothesis_settings.load_profile("seeded")


# These tests start deployments. They are long, so none of them may be left for the end.
_LONG_TESTS = ("end_to_end", "test_guides.py", "test_stored_data.py")
_EXPENSIVE_FIXTURES = ("deployment", "pair", "originals", "installed_example")
# These start a deployment, or serve the tests that visit every route and page in each role.
_SLOW_FIXTURES = ("deployment", "pair")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Put the long tests first, and have one parallel process run the tests that share a set-up."""
    items.sort(key=lambda item: not any(name in item.nodeid for name in _LONG_TESTS))
    for item in items:
        if group := _shared_setup(item):
            item.add_marker(pytest.mark.xdist_group(group))
        if group in _SLOW_FIXTURES or any(name in item.nodeid for name in _LONG_TESTS):
            item.add_marker(pytest.mark.slow)
            item.add_marker(pytest.mark.timeout(300))


def _shared_setup(item):
    for name in _EXPENSIVE_FIXTURES:
        if name in item.fixturenames:
            return name
    # A vendor's stand-in imports that vendor's SDK, and builds validators from its types.
    return "vendors" if hasattr(item.module, "VendorServer") else None


def pytest_collection_finish():
    gc.freeze()  # Otherwise every garbage collection would walk all the imported objects.


@pytest.fixture(scope="session")
def servers(django_db_blocker):
    copy_migrated_database(settings.DATA_DIR)
    # These writes need not survive a power cut. A `Deployment` keeps the product's settings.
    with (settings.DATA_DIR.postgres / "postgresql.auto.conf").open("a") as options:
        options.write("fsync = off\nfull_page_writes = off\n")
    with private_servers(settings.DATA_DIR) as supervisor, django_db_blocker.unblock():
        yield supervisor
        # Work that has lost its lease stops within 1 s.
        run_on_loop(until_idle(even_endless=True)).result(30)
        eventually(lambda: not refusals._unsaved)  # They would be retried for ever.
        run_on_loop(close_clients()).result()
        run_on_loop(close_layer()).result()
        close_pool()


@pytest.fixture
def tenant(servers):
    return Tenant()


@pytest.fixture
def stranger(servers):
    return Tenant()


@pytest.fixture(scope="session")
def site(servers):
    with serving() as address:
        yield address


@pytest.fixture
def live(site):
    with LiveTenant(site) as tenant:
        yield tenant


@pytest.fixture
def operator(tenant):
    """Return a test client that is logged in as an operator and has entered `tenant`."""
    browser = Client()
    browser.force_login(User.objects.create_superuser(f"operator-{tenant.slug}"))
    browser.get(f"/admin/tenants/workspace/{tenant.workspace.id}/enter/")
    return browser


@pytest.fixture
def scratch_base(tmp_path, monkeypatch):
    """Yield a temporary base for scratch directories, for a test whose attempts call tools."""
    with own_holder(tmp_path, monkeypatch) as holder:
        monkeypatch.setattr(manager, "still_wanted", sessions_not_reset)
        yield holder.base


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def callback():
    with CallbackServer() as server:
        yield server


@pytest.fixture(scope="session")
def deployment():
    """Yield a shared deployment with short timeouts. Tests must leave it in working order."""
    waits = {"LEASE": "3", "HEARTBEAT": "2", "SLOW_READER": "2"}
    with Deployment(**{f"MANYROOM_{name}_SECONDS": n for name, n in waits.items()}) as running:
        yield running
