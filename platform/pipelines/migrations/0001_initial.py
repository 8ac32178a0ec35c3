import uuid

import django.db.models.deletion
from django.db import migrations, models

import pipelines.runners
import tenants.constraints
import tenants.scoping
import tenants.unit_of_work


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("providers", "0001_initial"),
        ("tenants", "0002_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Pipeline",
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
                    "runner",
                    models.CharField(
                        choices=pipelines.runners.runner_choices, default="agent", max_length=50
                    ),
                ),
                (
                    "model",
                    models.CharField(
                        blank=True, help_text="The provider's name for it.", max_length=200
                    ),
                ),
                ("system_prompt", models.TextField(blank=True)),
                (
                    "when_busy",
                    models.CharField(
                        choices=[
                            ("queue", "Queue: it waits its turn"),
                            ("reject", "Reject: it is refused"),
                            ("interrupt", "Interrupt: the reply stops, and it is answered next"),
                        ],
                        default="queue",
                        help_text="What becomes of a message that arrives during a reply.",
                        max_length=20,
                    ),
                ),
                (
                    "aggregation_enabled",
                    models.BooleanField(
                        default=False,
                        help_text="Answer a quick run of messages once, as a whole.",
                        verbose_name="join bursts",
                    ),
                ),
                (
                    "aggregation_delay",
                    models.FloatField(
                        default=1.5,
                        help_text="Seconds of quiet that end a burst, from 1 to 10.",
                        verbose_name="delay",
                    ),
                ),
                (
                    "provider",
                    tenants.scoping.TenantForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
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
                "constraints": [
                    tenants.constraints.RowSecurity(name="pipeline_own_rows"),
                    models.UniqueConstraint(
                        fields=("workspace", "id"), name="pipeline_in_workspace"
                    ),
                    tenants.constraints.Reference(
                        cascade=True, field="workspace", name="pipeline_to_workspace"
                    ),
                    tenants.constraints.Reference(
                        cascade=False, field="provider", name="pipeline_to_provider"
                    ),
                ],
            },
        ),
    ]
