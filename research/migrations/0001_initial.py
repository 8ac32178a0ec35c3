import uuid

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import research.models
import tenants.constraints
import tenants.encryption
import tenants.outbound
import tenants.scoping
import tenants.unit_of_work


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("providers", "0002_anthropic"),
        ("tenants", "0005_invitation_makers"),
    ]

    operations = [
        migrations.CreateModel(
            name="KnowledgeBase",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=tenants.unit_of_work.database_now, editable=False),
                ),
                ("name", models.CharField(max_length=200)),
                (
                    "language",
                    models.CharField(
                        default="en",
                        help_text="The ISO 639-1 code of its documents' language, which decides the stemming.",
                        max_length=20,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z]{2}\\Z", "Give an ISO 639-1 code, such as en or de."
                            )
                        ],
                    ),
                ),
                (
                    "embedding_model",
                    models.CharField(
                        blank=True,
                        help_text="The provider's name for it, or all-MiniLM-L6-v2 for the local one. Empty searches by keywords alone.",
                        max_length=200,
                    ),
                ),
                ("dimensions", models.PositiveSmallIntegerField(default=0, editable=False)),
                (
                    "passage_count",
                    models.PositiveIntegerField(default=0, editable=False, verbose_name="passages"),
                ),
                ("term_count", models.PositiveBigIntegerField(default=0, editable=False)),
                ("next_number", models.PositiveBigIntegerField(default=0, editable=False)),
                (
                    "embedding_provider",
                    tenants.scoping.TenantForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        help_text="An OpenAI-compatible one. Leave it empty for the local model.",
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="providers.provider",
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        editable=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.workspace",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Document",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=tenants.unit_of_work.database_now, editable=False),
                ),
                ("due_at", models.DateTimeField(editable=False, null=True)),
                ("lease_token", models.UUIDField(editable=False, null=True)),
                ("title", models.CharField(max_length=300)),
                ("has_chosen_title", models.BooleanField(default=False)),
                ("name", models.CharField(blank=True, max_length=1000, verbose_name="file name")),
                ("url", models.CharField(blank=True, max_length=2000, verbose_name="URL")),
                ("content_type", models.CharField(blank=True, max_length=200)),
                ("size", models.PositiveBigIntegerField(default=0)),
                ("digest", models.CharField(blank=True, max_length=64)),
                (
                    "status",
                    models.CharField(
                        choices=[("pending", "Pending"), ("ready", "Ready"), ("failed", "Failed")],
                        default="pending",
                        max_length=20,
                    ),
                ),
                (
                    "stage",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("fetch", "Fetching"),
                            ("read", "Reading"),
                            ("embed", "Embedding"),
                        ],
                        max_length=20,
                    ),
                ),
                ("tries", models.PositiveSmallIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("first_number", models.PositiveBigIntegerField(default=0)),
                ("passage_count", models.PositiveIntegerField(default=0, verbose_name="passages")),
                ("term_count", models.PositiveBigIntegerField(default=0)),
                ("indexed_at", models.DateTimeField(null=True)),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        editable=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.workspace",
                    ),
                ),
                (
                    "base",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="documents",
                        to="research.knowledgebase",
                        verbose_name="knowledge base",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Passage",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=tenants.unit_of_work.database_now, editable=False),
                ),
                ("number", models.PositiveBigIntegerField()),
                ("heading", models.TextField(blank=True)),
                ("page", models.PositiveIntegerField(null=True)),
                ("text", models.TextField()),
                (
                    "base",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="research.knowledgebase",
                    ),
                ),
                (
                    "document",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="passages",
                        to="research.document",
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        editable=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.workspace",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Embedding",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=tenants.unit_of_work.database_now, editable=False),
                ),
                (
                    "vector",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=research.models.RealField(), size=None
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        editable=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.workspace",
                    ),
                ),
                (
                    "base",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="research.knowledgebase",
                    ),
                ),
                (
                    "passage",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="embeddings",
                        to="research.passage",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Piece",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=tenants.unit_of_work.database_now, editable=False),
                ),
                ("position", models.PositiveSmallIntegerField()),
                ("content", models.BinaryField()),
                (
                    "document",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="pieces",
                        to="research.document",
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        editable=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.workspace",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Posting",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=tenants.unit_of_work.database_now, editable=False),
                ),
                ("block", models.PositiveIntegerField()),
                ("term", models.TextField(db_collation="C")),
                ("entries", models.BinaryField()),
                (
                    "base",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="research.knowledgebase",
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        editable=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.workspace",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SearchEngine",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=tenants.unit_of_work.database_now, editable=False),
                ),
                ("name", models.CharField(max_length=200)),
                ("kind", models.CharField(choices=research.models.engine_kinds, max_length=20)),
                (
                    "base_url",
                    models.CharField(
                        blank=True,
                        help_text="SearXNG needs its address. For the others, empty means the public service.",
                        max_length=2000,
                        validators=[tenants.outbound.validate_public_url],
                        verbose_name="base URL",
                    ),
                ),
                (
                    "api_key",
                    tenants.encryption.EncryptedTextField(
                        blank=True,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[!-~]{0,8192}\\Z", "A key is printable ASCII, without spaces."
                            )
                        ],
                        verbose_name="API key",
                    ),
                ),
                (
                    "language",
                    models.CharField(
                        blank=True,
                        help_text="The ISO 639-1 code of the results' language, for an engine that takes one.",
                        max_length=20,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z]{2}\\Z", "Give an ISO 639-1 code, such as en or de."
                            )
                        ],
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        editable=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="tenants.workspace",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="knowledgebase",
            constraint=tenants.constraints.RowSecurity(name="knowledgebase_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="knowledgebase",
            constraint=models.UniqueConstraint(
                fields=("workspace", "id"), name="knowledgebase_in_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="knowledgebase",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="knowledgebase_to_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="knowledgebase",
            constraint=tenants.constraints.Reference(
                cascade=False,
                field="embedding_provider",
                name="knowledgebase_to_embedding_provider",
            ),
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["due_at"],
                name="document_due",
            ),
        ),
        migrations.AddIndex(
            model_name="document",
            index=models.Index(fields=["workspace", "base", "created_at"], name="document_listing"),
        ),
        migrations.AddConstraint(
            model_name="document",
            constraint=tenants.constraints.RowSecurity(name="document_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="document",
            constraint=models.UniqueConstraint(
                fields=("workspace", "id"), name="document_in_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="document",
            constraint=tenants.constraints.Reference(
                cascade=True, field="base", name="document_to_base"
            ),
        ),
        migrations.AddConstraint(
            model_name="document",
            constraint=tenants.constraints.OpenToLookups(
                name="document_lookups", where="due_at IS NOT NULL"
            ),
        ),
        migrations.AddIndex(
            model_name="passage",
            index=models.Index(fields=["workspace", "document", "number"], name="passage_order"),
        ),
        migrations.AddConstraint(
            model_name="passage",
            constraint=tenants.constraints.RowSecurity(name="passage_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="passage",
            constraint=models.UniqueConstraint(
                fields=("workspace", "id"), name="passage_in_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="passage",
            constraint=tenants.constraints.Reference(
                cascade=True, field="base", name="passage_to_base"
            ),
        ),
        migrations.AddConstraint(
            model_name="passage",
            constraint=tenants.constraints.Reference(
                cascade=True, field="document", name="passage_to_document"
            ),
        ),
        migrations.AddConstraint(
            model_name="passage",
            constraint=models.UniqueConstraint(
                fields=("workspace", "base", "number"), name="passage_number"
            ),
        ),
        migrations.AddIndex(
            model_name="embedding",
            index=models.Index(fields=["workspace", "base"], name="embedding_base"),
        ),
        migrations.AddConstraint(
            model_name="embedding",
            constraint=tenants.constraints.RowSecurity(name="embedding_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="embedding",
            constraint=tenants.constraints.Reference(
                cascade=True, field="base", name="embedding_to_base"
            ),
        ),
        migrations.AddConstraint(
            model_name="embedding",
            constraint=tenants.constraints.Reference(
                cascade=True, field="passage", name="embedding_to_passage"
            ),
        ),
        migrations.AddConstraint(
            model_name="embedding",
            constraint=models.UniqueConstraint(
                fields=("workspace", "passage"), name="one_embedding"
            ),
        ),
        migrations.AddConstraint(
            model_name="piece",
            constraint=tenants.constraints.RowSecurity(name="piece_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="piece",
            constraint=tenants.constraints.Reference(
                cascade=True, field="document", name="piece_to_document"
            ),
        ),
        migrations.AddConstraint(
            model_name="piece",
            constraint=models.UniqueConstraint(
                fields=("workspace", "document", "position"), name="piece_order"
            ),
        ),
        migrations.AddConstraint(
            model_name="posting",
            constraint=tenants.constraints.RowSecurity(name="posting_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="posting",
            constraint=tenants.constraints.Reference(
                cascade=True, field="base", name="posting_to_base"
            ),
        ),
        migrations.AddConstraint(
            model_name="posting",
            constraint=models.UniqueConstraint(
                fields=("workspace", "base", "block", "term"), name="one_posting"
            ),
        ),
        migrations.AddConstraint(
            model_name="searchengine",
            constraint=tenants.constraints.RowSecurity(name="searchengine_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="searchengine",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="searchengine_to_workspace"
            ),
        ),
    ]
