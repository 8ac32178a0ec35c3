import uuid

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.encryption
import tenants.unit_of_work


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("tenants", "0002_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Provider",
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
                    "kind",
                    models.CharField(
                        choices=[("openai", "OpenAI-compatible")], default="openai", max_length=20
                    ),
                ),
                (
                    "base_url",
                    models.CharField(
                        help_text="What the vendor's SDK takes, such as https://api.openai.com/v1.",
                        max_length=2000,
                        verbose_name="base URL",
                    ),
                ),
                (
                    "api_key",
                    tenants.encryption.EncryptedTextField(
                        blank=True,
                        help_text="Stored encrypted, and never shown again.",
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[!-~]{0,8192}\\Z", "A key is printable ASCII, without spaces."
                            )
                        ],
                        verbose_name="API key",
                    ),
                ),
                (
                    "timeout_seconds",
                    models.PositiveSmallIntegerField(
                        default=60,
                        help_text="How long the model may stay silent before the request is given up.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(600),
                        ],
                    ),
                ),
                ("operator_url", models.CharField(blank=True, editable=False, max_length=2000)),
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
                "constraints": [
                    tenants.constraints.RowSecurity(name="provider_own_rows"),
                    models.UniqueConstraint(
                        fields=("workspace", "id"), name="provider_in_workspace"
                    ),
                    tenants.constraints.Reference(
                        cascade=True, field="workspace", name="provider_to_workspace"
                    ),
                ],
            },
        ),
    ]
