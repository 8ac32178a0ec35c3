import uuid

import django.contrib.postgres.fields
import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.encryption
import tenants.outbound
import tenants.scoping
import tenants.unit_of_work


class Migration(migrations.Migration):
    dependencies = [
        ("pipelines", "0001_initial"),
        ("providers", "0002_anthropic"),
        ("tenants", "0004_lifecycle"),
    ]

    operations = [
        migrations.AddField(
            model_name="pipeline",
            name="context_tokens",
            field=models.PositiveIntegerField(
                default=32000,
                help_text="The context window of the model, or of its smallest fallback.",
                validators=[
                    django.core.validators.MinValueValidator(256),
                    django.core.validators.MaxValueValidator(10000000),
                ],
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="has_fallbacks",
            field=models.BooleanField(default=False, editable=False),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="max_reply_tokens",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="The longest reply. Empty leaves it to the model.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(1000000),
                ],
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="max_tool_rounds",
            field=models.PositiveSmallIntegerField(
                default=10,
                help_text="After these, the model must answer.",
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(50),
                ],
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="open_to_sessions",
            field=models.BooleanField(
                default=False,
                help_text="Other sessions may list, read and write to its bots' chats.",
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="signing_secret",
            field=tenants.encryption.EncryptedTextField(blank=True, editable=False),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="stages",
            field=models.JSONField(blank=True, default=list),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="summarise",
            field=models.BooleanField(
                default=True, help_text="Have the model summarise the turns that no longer fit."
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="tools",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=200),
                blank=True,
                default=list,
                help_text="Built-in names, `SERVER/TOOL` or `SERVER/*`.",
                size=100,
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="tools_needing_approval",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(max_length=200),
                blank=True,
                default=list,
                help_text="A person must allow each call of these.",
                size=100,
            ),
        ),
        migrations.AddField(
            model_name="pipeline",
            name="webhook_url",
            field=tenants.encryption.EncryptedTextField(
                blank=True,
                validators=[tenants.outbound.validate_public_url],
                verbose_name="webhook URL",
            ),
        ),
        migrations.AlterField(
            model_name="pipeline",
            name="when_busy",
            field=models.CharField(
                choices=[
                    ("queue", "Queue: it waits its turn"),
                    ("reject", "Reject: it is refused"),
                    ("interrupt", "Interrupt: the reply stops, and it is answered next"),
                    ("steer", "Steer: the model gets it after its current tool calls"),
                ],
                default="queue",
                help_text="What becomes of a message that arrives during a reply.",
                max_length=20,
            ),
        ),
        migrations.CreateModel(
            name="Fallback",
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
                ("model", models.CharField(max_length=200)),
                (
                    "pipeline",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="fallbacks",
                        to="pipelines.pipeline",
                    ),
                ),
                (
                    "provider",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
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
            options={
                "ordering": ["position"],
                "indexes": [
                    models.Index(fields=["workspace", "pipeline"], name="fallback_pipeline")
                ],
                "constraints": [
                    tenants.constraints.RowSecurity(name="fallback_own_rows"),
                    tenants.constraints.Reference(
                        cascade=True, field="pipeline", name="fallback_to_pipeline"
                    ),
                    tenants.constraints.Reference(
                        cascade=False, field="provider", name="fallback_to_provider"
                    ),
                ],
            },
        ),
    ]
