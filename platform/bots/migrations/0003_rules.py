import uuid

import django.db.models.deletion
from django.db import migrations, models

import pipelines.patterns
import tenants.constraints
import tenants.scoping
import tenants.unit_of_work


class Migration(migrations.Migration):
    dependencies = [
        ("bots", "0002_previous_secret"),
        ("pipelines", "0002_stages_tools_and_fallbacks"),
        ("tenants", "0004_lifecycle"),
    ]

    operations = [
        migrations.AddField(
            model_name="bot",
            name="has_rules",
            field=models.BooleanField(default=False, editable=False),
        ),
        migrations.CreateModel(
            name="Rule",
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
                ("position", models.PositiveSmallIntegerField(default=1, verbose_name="order")),
                (
                    "chat_type",
                    models.CharField(
                        blank=True,
                        choices=[("person", "Person"), ("group", "Group")],
                        max_length=20,
                    ),
                ),
                ("chat_id", models.CharField(blank=True, max_length=255)),
                ("sender_id", models.CharField(blank=True, max_length=255)),
                (
                    "text",
                    models.CharField(
                        blank=True,
                        max_length=500,
                        validators=[pipelines.patterns.validate_pattern],
                        verbose_name="text pattern",
                    ),
                ),
                (
                    "segment_type",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("text", "text"),
                            ("mention", "mention"),
                            ("image", "image"),
                            ("file", "file"),
                        ],
                        max_length=20,
                    ),
                ),
                ("discard", models.BooleanField(default=False)),
                (
                    "bot",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="rules",
                        to="bots.bot",
                    ),
                ),
                (
                    "pipeline",
                    tenants.scoping.TenantForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="pipelines.pipeline",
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
            options={
                "ordering": ["position"],
                "indexes": [models.Index(fields=["workspace", "bot"], name="rule_bot")],
                "constraints": [
                    tenants.constraints.RowSecurity(name="rule_own_rows"),
                    tenants.constraints.Reference(cascade=True, field="bot", name="rule_to_bot"),
                    tenants.constraints.Reference(
                        cascade=False, field="pipeline", name="rule_to_pipeline"
                    ),
                ],
            },
        ),
    ]
