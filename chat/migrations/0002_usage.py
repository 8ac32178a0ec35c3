import uuid

import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.unit_of_work


class Migration(migrations.Migration):
    dependencies = [
        ("chat", "0001_initial"),
        ("tenants", "0003_people_keys_and_quotas"),
    ]

    operations = [
        migrations.AddField(
            model_name="session",
            name="text_bytes",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.CreateModel(
            name="DailyUsage",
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
                ("day", models.DateField()),
                ("bot_id", models.UUIDField(null=True)),
                ("bot_name", models.CharField(blank=True, max_length=200)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("shard", models.PositiveSmallIntegerField()),
                ("attempts", models.PositiveBigIntegerField()),
                ("input_tokens", models.PositiveBigIntegerField()),
                ("output_tokens", models.PositiveBigIntegerField()),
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
                    tenants.constraints.RowSecurity(name="dailyusage_own_rows"),
                    tenants.constraints.Reference(
                        cascade=True, field="workspace", name="dailyusage_to_workspace"
                    ),
                    models.UniqueConstraint(
                        fields=("workspace", "day", "bot_id", "model", "shard"),
                        name="one_usage_row",
                        nulls_distinct=False,
                    ),
                ],
            },
        ),
    ]
