import uuid

import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.scoping
import tenants.unit_of_work


class Migration(migrations.Migration):
    dependencies = [
        ("bots", "0003_rules"),
        ("pipelines", "0003_research"),
        ("tenants", "0006_gateways"),
    ]

    operations = [
        migrations.CreateModel(
            name="Connection",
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
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("connecting", "Connecting"),
                            ("connected", "Connected"),
                            ("waiting", "Waiting for the network to call"),
                            ("retrying", "Retrying"),
                            ("failed", "Failed"),
                            ("off", "Off"),
                        ],
                        default="connecting",
                        max_length=20,
                    ),
                ),
                ("state", models.JSONField(default=dict)),
                ("site", models.CharField(blank=True, max_length=300)),
                ("failures", models.PositiveSmallIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("error_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.AddField(
            model_name="bot",
            name="enabled",
            field=models.BooleanField(
                default=True,
                help_text="If not, it takes no new messages, but still answers those it has.",
            ),
        ),
        migrations.AddConstraint(
            model_name="bot",
            constraint=tenants.constraints.OpenToLookups(name="bot_lookups", where="true"),
        ),
        migrations.AddField(
            model_name="connection",
            name="bot",
            field=tenants.scoping.TenantForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="connections",
                to="bots.bot",
            ),
        ),
        migrations.AddField(
            model_name="connection",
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
        migrations.AddIndex(
            model_name="connection",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["due_at"],
                name="connection_due",
            ),
        ),
        migrations.AddConstraint(
            model_name="connection",
            constraint=tenants.constraints.RowSecurity(name="connection_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="connection",
            constraint=tenants.constraints.Reference(
                cascade=True, field="bot", name="connection_to_bot"
            ),
        ),
        migrations.AddConstraint(
            model_name="connection",
            constraint=tenants.constraints.OpenToLookups(
                name="connection_lookups", where="due_at IS NOT NULL"
            ),
        ),
        migrations.AddConstraint(
            model_name="connection",
            constraint=models.UniqueConstraint(fields=("workspace", "bot"), name="one_connection"),
        ),
    ]
