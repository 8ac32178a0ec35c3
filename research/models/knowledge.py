"""Knowledge bases, their documents and their indexes."""

from pathlib import PurePosixPath

from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from yarl import URL

from providers.models import Provider
from research.local_embeddings import check_local_model
from research.parsers.extensions import BY_EXTENSION, BY_MEDIA_TYPE
from research.parsers.protocol import Section
from tenants.constraints import tenant_constraints
from tenants.jobs.models import LeasedWork, due_index, sweepable
from tenants.models import TenantModel
from tenants.outbound import MAX_URL_LENGTH
from tenants.scoping import TenantForeignKey

MAX_TITLE_LENGTH = 300
MAX_NAME_LENGTH = 1000
INDEX_VERSION = 2
"""Raise this when documents must be read again, and add a migration that queues them."""

validate_language = RegexValidator(r"\A[a-z]{2}\Z", "Give an ISO 639-1 code, such as en or de.")


class KnowledgeBase(TenantModel):
    """A set of documents that are searched together. Lock this row to change its index."""

    class RelevanceFloor(models.TextChoices):
        NORMAL = "normal"
        LOW = "low"
        OFF = "off"

    name = models.CharField(max_length=200)
    language = models.CharField(
        max_length=20,
        default="en",
        validators=[validate_language],
        help_text="The ISO 639-1 code of the documents' language. It selects the stemmer.",
    )
    embedding_provider = TenantForeignKey(
        Provider,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="+",
        help_text="An OpenAI-compatible provider. Leave this empty to use the local model.",
    )
    embedding_model = models.CharField(
        max_length=200,
        blank=True,
        help_text="The model's name at the provider, or a local model: all-MiniLM-L6-v2 for "
        "English, or paraphrase-multilingual-MiniLM-L12-v2. Leave this empty to search by "
        "keywords only.",
    )
    relevance_floor = models.CharField(
        max_length=20,
        choices=RelevanceFloor,
        default=RelevanceFloor.NORMAL,
        db_default=RelevanceFloor.NORMAL,
        help_text="How well a passage must match a question before a bot uses it. Lower this if "
        "the bot declines questions that the documents answer.",
    )
    dimensions = models.PositiveSmallIntegerField(default=0, editable=False)
    """The length of the embedding vectors, or 0 until the first one is stored."""
    passage_count = models.PositiveIntegerField("passages", default=0, editable=False)
    term_count = models.PositiveBigIntegerField(default=0, editable=False)
    next_number = models.PositiveBigIntegerField(default=0, editable=False)
    model_first_number = models.PositiveBigIntegerField(default=0, db_default=0, editable=False)
    """A vector of a passage with a lower number is an earlier model's, and awaits deletion."""

    class Meta:
        constraints = tenant_constraints(refers_to=["embedding_provider"], target=True)

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        provider = self.embedding_provider
        if provider and provider.kind == Provider.Kind.ANTHROPIC:
            raise ValidationError(
                {"embedding_provider": "This provider's protocol has no embeddings."}
            )
        if provider and not self.embedding_model:
            raise ValidationError(
                {"embedding_model": "Enter the name of the provider's embedding model."}
            )
        if provider and (problem := provider.problem_with_model(self.embedding_model)):
            raise ValidationError({"embedding_model": problem})
        if self.embedding_model and not provider:
            check_local_model(self.embedding_model, self.language)


class Document(LeasedWork):
    class Status(models.TextChoices):
        PENDING = "pending"
        READY = "ready"
        FAILED = "failed"

    class Stage(models.TextChoices):
        FETCH = "fetch", "Fetching"
        READ = "read", "Reading"
        EMBED = "embed", "Embedding"

    task_name = "research.index_document"
    queue = "indexing"
    capacity = 4

    base = TenantForeignKey(KnowledgeBase, related_name="documents", verbose_name="knowledge base")
    title = models.CharField(max_length=MAX_TITLE_LENGTH)
    has_chosen_title = models.BooleanField(default=False)
    """Whether a user set the title. If not, the title comes from the content."""
    name = models.CharField("file name", max_length=MAX_NAME_LENGTH, blank=True)
    url = models.CharField("URL", max_length=MAX_URL_LENGTH, blank=True)
    url_key = models.CharField(max_length=64, default="", db_default="", editable=False)
    """The `url_key()` of `url`. An older row has none until its base is next searched by URL."""
    redirect_key = models.CharField(max_length=64, default="", db_default="", editable=False)
    """The `url_key()` of the address that `url` redirects to."""
    redirect_url = models.CharField(
        max_length=MAX_URL_LENGTH, default="", db_default="", editable=False
    )
    """That address without its query. The file's relative links are resolved against it."""
    is_crawled = models.BooleanField(default=False, db_default=False, editable=False)
    """Whether a source added the document, and so may remove it."""
    content_type = models.CharField(max_length=200, blank=True)
    size = models.PositiveBigIntegerField(default=0)
    digest = models.CharField(max_length=64, blank=True)
    status = models.CharField(max_length=20, choices=Status, default=Status.PENDING)
    stage = models.CharField(max_length=20, choices=Stage, blank=True)
    """The indexing stage that a worker runs next."""
    tries = models.PositiveSmallIntegerField(default=0)
    error = models.TextField(blank=True)
    first_number = models.PositiveBigIntegerField(default=0)
    passage_count = models.PositiveIntegerField("passages", default=0)
    term_count = models.PositiveBigIntegerField(default=0)
    hidden_first_number = models.PositiveBigIntegerField(default=0, db_default=0, editable=False)
    hidden_count = models.PositiveIntegerField(default=0, db_default=0, editable=False)
    """The passages that are being added or removed in batches, and that no search may find."""
    index_version = models.PositiveSmallIntegerField(
        default=INDEX_VERSION, db_default=1, editable=False
    )
    """The `INDEX_VERSION` of the release that made the current passages."""
    indexed_at = models.DateTimeField(null=True)
    warnings = models.JSONField(default=list, db_default=[], editable=False)
    """What could not be read, as a list of `{code, message}`."""
    language = models.CharField(
        "detected language", max_length=2, blank=True, default="", db_default="", editable=False
    )

    class Meta:
        constraints = [*tenant_constraints(owned_by=["base"], target=True), sweepable()]
        indexes = [
            due_index(),
            models.Index(fields=["workspace", "base", "created_at"], name="document_listing"),
            models.Index(fields=["workspace", "base", "url_key"], name="document_url"),
            models.Index(fields=["workspace", "base", "redirect_key"], name="document_redirect"),
            models.Index(
                fields=["workspace", "base"],
                condition=models.Q(hidden_count__gt=0),
                name="document_with_hidden",
            ),
        ]

    def __str__(self) -> str:
        return self.title

    @property
    def hidden_numbers(self) -> range:
        return range(self.hidden_first_number, self.hidden_first_number + self.hidden_count)

    @property
    def current_passages(self) -> "models.QuerySet[Passage]":
        end = self.first_number + self.passage_count
        return self.passages.filter(number__gte=self.first_number, number__lt=end)

    @property
    def is_markdown(self) -> bool:
        """Whether the passages are Markdown source. Other formats produce plain text."""
        extension = PurePosixPath(self.name or URL(self.url).name).suffix.lower()
        kind = BY_MEDIA_TYPE.get(self.content_type.partition(";")[0].strip().lower(), "text")
        return (BY_EXTENSION.get(extension) if kind == "text" else kind) == "markdown"


class Piece(TenantModel):
    """A part of a document's original file, which is kept so that it can be reindexed."""

    document = TenantForeignKey(Document, related_name="pieces")
    position = models.PositiveSmallIntegerField()
    content = models.BinaryField()

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["document"]),
            models.UniqueConstraint(
                fields=["workspace", "document", "position"], name="piece_order"
            ),
        ]


class Passage(TenantModel):
    """A searchable chunk of a document.

    A document's passages have consecutive numbers, which are never reused.
    """

    base = TenantForeignKey(KnowledgeBase, related_name="+")
    document = TenantForeignKey(Document, related_name="passages")
    number = models.PositiveBigIntegerField()
    heading = models.TextField(blank=True)
    page = models.PositiveIntegerField(null=True)
    text = models.TextField()

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["base", "document"], target=True),
            models.UniqueConstraint(fields=["workspace", "base", "number"], name="passage_number"),
        ]
        indexes = [models.Index(fields=["workspace", "document", "number"], name="passage_order")]

    @property
    def place(self) -> str:
        return Section(self.text, self.heading, self.page).place


class Posting(TenantModel):
    """A row of the keyword index: the passages in one block of numbers that contain a term."""

    base = TenantForeignKey(KnowledgeBase, related_name="+")
    block = models.PositiveIntegerField()
    term = models.TextField(db_collation="C")
    entries = models.BinaryField()

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["base"]),
            models.UniqueConstraint(
                fields=["workspace", "base", "block", "term"], name="one_posting"
            ),
        ]


class RealField(models.FloatField):
    def db_type(self, connection: object) -> str:
        return "real"


class Embedding(TenantModel):
    base = TenantForeignKey(KnowledgeBase, related_name="+")
    passage = TenantForeignKey(Passage, related_name="embeddings")
    vector = ArrayField(RealField())
    """This is a plain array, so that the table can be created in a database without pgvector."""
    digest = models.CharField(max_length=32, blank=True, default="", db_default="")
    """Identifies the text that was embedded. It is empty if an older release stored the vector."""

    class Meta:
        constraints = [
            *tenant_constraints(owned_by=["base", "passage"]),
            models.UniqueConstraint(fields=["workspace", "passage"], name="one_embedding"),
        ]
        indexes = [models.Index(fields=["workspace", "base"], name="embedding_base")]
