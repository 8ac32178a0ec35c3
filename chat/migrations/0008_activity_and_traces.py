import uuid

import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.unit_of_work


class Migration(migrations.Migration):
    dependencies = [
        ("chat", "0007_takeover_and_outbound"),
        ("pipelines", "0003_research"),
        ("tenants", "0006_gateways"),
    ]

    operations = [
        migrations.CreateModel(
            name="Activity",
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
                ("hour", models.DateTimeField()),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("stopped", "Stopped before any attempt"),
                            ("undelivered", "A try to deliver failed"),
                        ],
                        max_length=20,
                    ),
                ),
                ("bot_id", models.UUIDField(null=True)),
                ("speed", models.PositiveSmallIntegerField()),
                ("shard", models.PositiveSmallIntegerField()),
                ("count", models.PositiveBigIntegerField()),
                ("messages", models.PositiveBigIntegerField()),
                ("milliseconds", models.PositiveBigIntegerField()),
                ("input_tokens", models.PositiveBigIntegerField()),
                ("output_tokens", models.PositiveBigIntegerField()),
            ],
        ),
        migrations.AddField(
            model_name="attempt",
            name="flushed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="buffer",
            name="flushed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="delivery",
            name="tried_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="message",
            name="pipeline_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="message",
            name="rule",
            field=models.PositiveSmallIntegerField(default=0),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(fields=["workspace", "created_at", "id"], name="attempt_listing"),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("status", "failed")),
                fields=["workspace", "created_at"],
                name="attempt_failed",
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                condition=models.Q(("stopped_by", ""), _negated=True),
                fields=["workspace", "created_at"],
                name="message_unanswered",
            ),
        ),
        migrations.AddField(
            model_name="activity",
            name="workspace",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                editable=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="tenants.workspace",
            ),
        ),
        migrations.AddConstraint(
            model_name="activity",
            constraint=tenants.constraints.RowSecurity(name="activity_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="activity",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="activity_to_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="activity",
            constraint=models.UniqueConstraint(
                fields=("workspace", "hour", "outcome", "bot_id", "speed", "shard"),
                name="one_activity_row",
                nulls_distinct=False,
            ),
        ),
    ]
