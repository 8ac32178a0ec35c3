"""Sources, which are web sites that a knowledge base stays in sync with, and their pages."""

from datetime import datetime

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from research.models.knowledge import Document, KnowledgeBase
from tenants.constraints import tenant_constraints
from tenants.jobs.models import LeasedWork, due_index, sweepable
from tenants.models import TenantModel
from tenants.outbound import MAX_URL_LENGTH, validate_public_url
from tenants.scoping import TenantForeignKey

MAX_PAGES = 10_000


class SiteSource(LeasedWork):
    """A page or a sitemap to crawl. Lock the base, then the source, then its documents."""

    class Status(models.TextChoices):
        PENDING = "pending"
        SYNCING = "syncing"
        READY = "ready"
        FAILED = "failed"
        DELETING = "deleting"

    task_name = "research.sync_source"
    queue = "indexing"
    capacity = 8

    base = TenantForeignKey(KnowledgeBase, related_name="sources", verbose_name="knowledge base")
    url = models.CharField(
        "URL",
        max_length=MAX_URL_LENGTH,
        validators=[validate_public_url],
        help_text="A page or a sitemap. Only the pages under its path are read.",
    )
    refresh_hours = models.PositiveIntegerField(
        default=24,
        validators=[MaxValueValidator(24 * 366)],
        help_text="The hours between two syncs. With 0, the site is synced only on request.",
    )
    max_pages = models.PositiveIntegerField(
        "page limit",
        default=500,
        validators=[MinValueValidator(1), MaxValueValidator(MAX_PAGES)],
        help_text="No page or file is added once the source has this many.",
    )
    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING, editable=False)
    error = models.TextField(blank=True, editable=False)
    warnings = models.JSONField(default=list, editable=False)
    """What the latest sync left out, as a list of `{code, message}`."""
    synced_at = models.DateTimeField(null=True, editable=False)
    scope = models.TextField(blank=True, editable=False)
    """The URL of the folder that is crawled, after the redirects of `url`."""
    is_finishing = models.BooleanField(default=False, editable=False)
    """Whether every page is fetched, and the replacements and removals are being applied."""
    failures_in_a_row = models.PositiveSmallIntegerField(default=0, editable=False)
    robots_origin = models.TextField(blank=True, editable=False)
    robots_text = models.TextField(blank=True, editable=False)
    """The robots.txt of `robots_origin`. It is kept only during a sync."""

    class Meta:
        verbose_name = "source"
        constraints = [*tenant_constraints(owned_by=["base"], target=True), sweepable()]
        indexes = [due_index(), models.Index(fields=["workspace", "base"], name="source_listing")]

    def __str__(self) -> str:
        return self.url

    @property
    def is_running(self) -> bool:
        return self.status in (self.Status.PENDING, self.Status.SYNCING)

    @property
    def next_sync_at(self) -> datetime | None:
        return None if self.is_running else self.due_at

    def warn(self, code: str, message: str) -> None:
        """Add a warning, unless this sync already has one with the code. It is not saved yet."""
        if all(each["code"] != code for each in self.warnings):
            self.warnings = [*self.warnings, {"code": code, "message": message}]


class SitePage(TenantModel):
    """A URL that a source has found. These rows are the crawl's queue, and its memory."""

    class State(models.TextChoices):
        UNSEEN = "unseen"
        QUEUED = "queued"
        FETCHED = "fetched"
        STORED = "stored"
        REDIRECTED = "redirected"
        SKIPPED = "skipped"
        GONE = "gone"
        FAILED = "failed"

    source = TenantForeignKey(SiteSource, related_name="pages")
    url = models.CharField(max_length=MAX_URL_LENGTH)
    key = models.CharField(max_length=64)
    """The `url_key()` of `url`."""
    document = TenantForeignKey(Document, models.SET_NULL, null=True, related_name="site_pages")
    state = models.CharField(max_length=20, choices=State, default=State.QUEUED)
    reason = models.TextField(blank=True)
    position = models.PositiveIntegerField(default=0)
    is_start = models.BooleanField(default=False)
    """Whether this is the source's URL, or a redirect from it leads here."""
    is_sitemap = models.BooleanField(default=False)
    is_linked = models.BooleanField(default=True)
    """False if this sync found no link to the page, and fetches it only to rule out an outage."""
    is_temporary = models.BooleanField(default=False)
    """Whether the failure or the redirect is a temporary one."""
    redirects = models.PositiveSmallIntegerField(default=0)
    tries = models.PositiveSmallIntegerField(default=0)
    version = models.JSONField(default=dict)
    """The stored version's `digest`, `etag`, `last_modified`, `content_type`, `links`, `title` and
    `length`. `suspect_since` is the time from which the page has looked like a maintenance page."""
    new_version = models.JSONField(default=dict)
    new_content = models.BinaryField(default=b"")
    """A changed page waits here, as `fetched`, until the sync has ruled out an outage."""
    fingerprint = models.CharField(max_length=64, blank=True)
    """A digest of the changed text or of the redirect's target. An outage gives many pages one."""

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["source"], refers_to=["document"]),
            models.UniqueConstraint(fields=["workspace", "source", "url"], name="one_site_page"),
        ]
        indexes = [
            models.Index(fields=["workspace", "source", "state", "position"], name="page_queue"),
            models.Index(fields=["workspace", "source", "key"], name="page_key"),
            models.Index(fields=["workspace", "document"], name="page_document"),
        ]
