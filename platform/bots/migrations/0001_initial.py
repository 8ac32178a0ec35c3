import uuid

import django.db.models.deletion
from django.db import migrations, models

import bots.adapters
import tenants.constraints
import tenants.encryption
import tenants.scoping
import tenants.signing
import tenants.unit_of_work


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("pipelines", "0001_initial"),
        ("tenants", "0002_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Bot",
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
                    "adapter",
                    models.CharField(
                        choices=bots.adapters.adapter_choices, default="http", max_length=50
                    ),
                ),
                (
                    "config",
                    tenants.encryption.EncryptedJSONField(blank=True, default=dict, editable=False),
                ),
                (
                    "signing_secret",
                    tenants.encryption.EncryptedTextField(
                        default=tenants.signing.new_signing_secret, editable=False
                    ),
                ),
                (
                    "pipeline",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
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
                "constraints": [
                    tenants.constraints.RowSecurity(name="bot_own_rows"),
                    models.UniqueConstraint(fields=("workspace", "id"), name="bot_in_workspace"),
                    tenants.constraints.Reference(
                        cascade=True, field="workspace", name="bot_to_workspace"
                    ),
                    tenants.constraints.Reference(
                        cascade=False, field="pipeline", name="bot_to_pipeline"
                    ),
                    models.UniqueConstraint(fields=("workspace", "name"), name="bot_name"),
                ],
            },
        ),
    ]
