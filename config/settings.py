"""Django settings, read from the environment. Secrets default to those in the data directory."""

import os
import re
import tempfile
from datetime import timedelta
from functools import partial
from ipaddress import ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cryptography.fernet import Fernet

from config.account_settings import *  # noqa: F403
from config.account_settings import ALLAUTH_APPS, ALLAUTH_MIDDLEWARE, OIDC_ISSUER
from config.admin_theme import FORMAT_MODULE_PATH, UNFOLD  # noqa: F401
from config.environment import env_list, env_value, positive_int
from config.observability.logging import (
    FORMAT_VARIABLE,
    JsonFormatter,
    TextFormatter,
    parse_format,
    parse_level,
)
from config.runtime.data_dir import DataDir
from config.service_urls import broker_url, bucket_storage, database, redis_url

DATA_DIR = DataDir.from_environment()


def _fernet_key(key: str) -> str:
    key = key.replace("+", "-").replace("/", "_")  # `openssl` does not write URL-safe base64.
    Fernet(key)
    return key


def _public_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/"):
        raise ValueError("give a scheme and a host, such as https://chat.example.com")
    return f"{parts.scheme}://{parts.netloc}"


def _contact(text: str) -> str:
    # The value goes between parentheses in a User-Agent header.
    is_safe = re.fullmatch(r"[!-~]{1,200}", text) and not re.search(r"[()\\]", text)
    if not (is_safe and re.fullmatch(r"https?://[^/@]+\.[^/@]+(/.*)?|[^@/]+@[^@/]+\.\w+", text)):
        raise ValueError(
            "give one email address or one http(s) URL, in at most 200 ASCII characters "
            "and without spaces, parentheses or backslashes"
        )
    return text


# Manyroom

SECRETS_FILE = DATA_DIR.path / "secrets.json"
SECRET_KEY = env_value("MANYROOM_SECRET_KEY", str, DATA_DIR.read_secrets().get("secret_key", ""))
# If this is empty, the keys in SECRETS_FILE are used.
ENCRYPTION_KEYS = env_list("MANYROOM_ENCRYPTION_KEYS", _fernet_key)
ALLOWED_PRIVATE_NETWORKS = env_list(
    "MANYROOM_ALLOWED_PRIVATE_NETWORKS", partial(ip_network, strict=False)
)
PUBLIC_URL = env_value("MANYROOM_PUBLIC_URL", _public_url, "")
WIKIMEDIA_CONTACT = env_value("MANYROOM_WIKIMEDIA_CONTACT", _contact, "")
METRICS_TOKEN = env_value("MANYROOM_METRICS_TOKEN", str, "")
TRUSTED_PROXIES = env_list("MANYROOM_TRUSTED_PROXIES", partial(ip_network, strict=False)) or (
    ip_network("127.0.0.1"),
    ip_network("::1"),
)
DRAIN_SECONDS = env_value("MANYROOM_DRAIN_SECONDS", positive_int, 25)
LEASE_SECONDS = env_value("MANYROOM_LEASE_SECONDS", positive_int, 15)
WORKER_CAPACITY = env_value("MANYROOM_WORKER_CAPACITY", positive_int, 2000)
DATABASE_THREADS = env_value("MANYROOM_DATABASE_THREADS", positive_int, 4)
HEARTBEAT_SECONDS = env_value("MANYROOM_HEARTBEAT_SECONDS", positive_int, 15)
SLOW_READER_SECONDS = env_value("MANYROOM_SLOW_READER_SECONDS", positive_int, 10)
SLOW_SENDER_SECONDS = env_value("MANYROOM_SLOW_SENDER_SECONDS", positive_int, 15)
REQUEST_BURST = env_value("MANYROOM_REQUEST_BURST", positive_int, 500)
MAX_BACKLOG = env_value("MANYROOM_MAX_BACKLOG", positive_int, 5000)
BODY_MEMORY_BYTES = env_value("MANYROOM_BODY_MEMORY_MIB", positive_int, 128) * 2**20
BODY_DISK_BYTES = env_value("MANYROOM_BODY_DISK_MIB", positive_int, 2048) * 2**20
SCHEDULE_MIN_MINUTES = env_value("MANYROOM_SCHEDULE_MIN_MINUTES", positive_int, 5)
SCHEDULES_PER_CHAT = env_value("MANYROOM_SCHEDULES_PER_CHAT", positive_int, 20)
SCHEDULE_CONCURRENCY = env_value("MANYROOM_SCHEDULE_CONCURRENCY", positive_int, 50)
SESSION_MESSAGES_PER_MINUTE = env_value("MANYROOM_SESSION_MESSAGES_PER_MINUTE", positive_int, 6)
SESSION_MESSAGE_HOPS = env_value("MANYROOM_SESSION_MESSAGE_HOPS", positive_int, 8)
MAX_BODY_BYTES = 2**20
MAX_ATTACHMENT_BYTES = env_value("MANYROOM_MAX_ATTACHMENT_MIB", positive_int, 20) * 2**20
MODELS_DIR = env_value("MANYROOM_MODELS_DIR", lambda text: Path(text).expanduser().resolve(), None)
MAX_DOCUMENT_BYTES = env_value("MANYROOM_MAX_DOCUMENT_MIB", positive_int, 50) * 2**20
MAX_UPLOAD_BYTES = 2 * MAX_DOCUMENT_BYTES  # The limit for all the files of one admin form.
# An empty value disables scratch directories.
SCRATCH_DIR = os.environ.get("MANYROOM_SCRATCH_DIR", tempfile.gettempdir()).strip()
SCRATCH_BYTES = env_value("MANYROOM_SCRATCH_MIB", positive_int, 50) * 2**20
SCRATCH_IDLE_SECONDS = env_value("MANYROOM_SCRATCH_IDLE_SECONDS", positive_int, 3600)

# Django

DEBUG = False
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env_list("MANYROOM_ALLOWED_HOSTS", str)]
if PUBLIC_URL:
    ALLOWED_HOSTS.append(str(urlsplit(PUBLIC_URL).hostname))
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if PUBLIC_URL.startswith("https://"):
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = SECURE_SSL_REDIRECT = True
    SECURE_REDIRECT_EXEMPT = ["^(readyz|metrics)$"]  # Probes and scrapers bypass the proxy.
    SECURE_SSL_HOST = urlsplit(PUBLIC_URL).netloc
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    # HSTS for subdomains and HSTS preloading would affect sites other than Manyroom.
    SILENCED_SYSTEM_CHECKS = ["security.W005", "security.W021"]
ROOT_URLCONF = "config.urls"
APPEND_SLASH = False
USE_I18N = False  # End users' texts are translated without it. See bots/languages.py.
TIME_ZONE = "UTC"

INSTALLED_APPS = [
    "config",
    "research",
    "chat",
    "bots",
    "pipelines",
    "providers",
    "toolbox",
    "tenants",
    "unfold",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.postgres",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "drf_spectacular",
    "drf_spectacular_sidecar",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "tenants.admin_base.time_zones.time_zone_middleware",
    "tenants.admin_base.submit_once.SubmitOnceMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
if OIDC_ISSUER:
    INSTALLED_APPS[:0] = ALLAUTH_APPS  # They go first, so that `tenants` can remove their pages.
    MIDDLEWARE.append(ALLAUTH_MIDDLEWARE)

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

_on_disk = {"BACKEND": "django.core.files.storage.FileSystemStorage"}
STORAGES = {
    "default": env_value("MANYROOM_STORAGE_URL", bucket_storage, _on_disk),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}
MEDIA_ROOT = DATA_DIR.path / "files"
# Keep uploads in memory. Otherwise clients would control part of a temporary file's name.
FILE_UPLOAD_MAX_MEMORY_SIZE = max(2 * MAX_ATTACHMENT_BYTES, MAX_UPLOAD_BYTES + MAX_BODY_BYTES)
DATA_UPLOAD_MAX_NUMBER_FIELDS = 5000  # The form of a bot with 100 rules has over 1,000 fields.
FILE_UPLOAD_PERMISSIONS = 0o600
FILE_UPLOAD_DIRECTORY_PERMISSIONS = 0o700

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # Files are served from the packages, without collectstatic.

LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "NumericPassword")
]
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "tenants.auth.backends.PreferencesBackend",
    "django.contrib.auth.backends.ModelBackend",  # A login made by an earlier release names this.
]
# Lock out by name and address together, so that a stranger cannot lock out a user.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_LOCKOUT_TEMPLATE = "tenants/locked_out.html"
AXES_ENABLE_RETRY_AFTER_HEADER = True
AXES_DISABLE_ACCESS_LOG = True
AXES_ENABLE_ADMIN = False

_log_level = env_value("MANYROOM_LOG_LEVEL", parse_level, "WARNING")
_log_format = env_value(FORMAT_VARIABLE, parse_format, "json")
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonFormatter}, "text": {"()": TextFormatter}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": _log_format}},
    "root": {"handlers": ["stderr"], "level": _log_level},
    "loggers": {
        "django": {"handlers": [], "level": "WARNING"},
        "django.request": {"level": "ERROR"},  # A 4xx is the client's error, so it is not logged.
        # At INFO, Celery logs two lines for every task.
        "celery": {"level": "WARNING" if _log_level == "INFO" else _log_level},
        # The MCP SDK quotes tenants' URLs and servers' responses. Its session logs as "client".
        **{name: {"level": "CRITICAL"} for name in ("mcp", "client", "httpx2")},
    },
}

# PostgreSQL

_database: Any = env_value("DATABASE_URL", database, None) or {
    "HOST": str(DATA_DIR.sockets),
    "PORT": 5432,
    "NAME": "manyroom",
    "USER": "manyroom",
}
_database["ENGINE"] = "tenants.db"
_database["DISABLE_SERVER_SIDE_CURSORS"] = True  # A pooler would lose them between transactions.
_database.setdefault("OPTIONS", {})["pool"] = {
    "min_size": 1,
    "max_size": 3 * DATABASE_THREADS + 1,
    "timeout": 5,
    "reconnect_timeout": 5,  # Give up early and start again, instead of backing off for minutes.
}
DATABASES = {"default": _database}
DATABASE_ROUTERS = ["tenants.scoping.TenantRouter"]

# Valkey, as Celery's broker and as the channel layer

REDIS_URL = env_value("REDIS_URL", redis_url, f"unix://{DATA_DIR.valkey_socket}")

CELERY_BROKER_URL = broker_url(REDIS_URL)
CELERY_BROKER_TRANSPORT_OPTIONS = {
    "ack_emulation": False,  # The sweeper resends a lost wake-up, so the broker does not need to.
    "max_retries": 0,
    "socket_connect_timeout": 2,
    "socket_timeout": 2,
}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BROKER_CONNECTION_RETRY_ON_STARTUP = True
CELERY_TASK_PUBLISH_RETRY = False
CELERY_TASK_IGNORE_RESULT = True
# There is no prefetch limit, because a task only claims work and returns immediately.
CELERY_WORKER_PREFETCH_MULTIPLIER = 0
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False

CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [REDIS_URL], "prefix": "manyroom"},
    }
}

# REST

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "tenants.api.authentication.KeyAuthentication",
        "tenants.api.authentication.CookieAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["tenants.api.authentication.HasAccess"],
    "DEFAULT_PARSER_CLASSES": ["tenants.api.parsers.JSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_PAGINATION_CLASS": "tenants.api.pagination.CursorPagination",
    "DEFAULT_SCHEMA_CLASS": "tenants.api.schema.AutoSchema",
    "DEFAULT_METADATA_CLASS": None,
    "EXCEPTION_HANDLER": "tenants.api.errors.handle_exception",
}

SPECTACULAR_SETTINGS = {
    "TITLE": "Manyroom",
    "DESCRIPTION": "An acknowledged message is answered once, in order, inside its own workspace.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "COMPONENT_SPLIT_REQUEST": True,
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "showExtensions": True, "validatorUrl": None},
    "ENUM_NAME_OVERRIDES": {
        "AttemptStatus": "chat.models.Attempt.Status",
        "AttachmentStatus": "chat.models.Attachment.Status",
        "MemberRole": "tenants.permissions.Role",
        "SegmentType": "pipelines.segments.SEGMENT_TYPES",
        "ChatType": "bots.messages.ChatType",
        "DeliveryStatus": "chat.models.Delivery.Status",
        "ConnectionStatus": "bots.models.Connection.Status",
        "DocumentStatus": "research.models.Document.Status",
        "OutboundStatus": "chat.models.OutboundMessage.Status",
        "ProviderKind": "providers.models.Provider.Kind",
        "ScheduleStatus": "chat.models.Schedule.Status",
        "SearchEngineKind": "research.models.engine_kinds",
        "SitePageState": "research.models.SitePage.State",
        "SiteSourceStatus": "research.models.SiteSource.Status",
        "StationState": "chat.inspection.traces.STATES",
        "TestCheckType": "chat.evaluation.checks.CheckType",
        "TestResultStatus": "chat.models.TestResult.Status",
        "TestRunStatus": "chat.models.TestRun.Status",
        "TestTurnRole": "chat.evaluation.cases.ROLES",
        "TestVerdictStatus": "chat.evaluation.checks.VerdictStatus",
        "WebhookEvent": "chat.models.WebhookEvent",
        "WorkspaceState": "tenants.models.Workspace.State",
        "SessionStatus": "chat.models.Session.Status",
    },
}
