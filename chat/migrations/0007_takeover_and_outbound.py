import uuid

import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.scoping
import tenants.unit_of_work


class Migration(migrations.Migration):
    dependencies = [
        ("chat", "0006_networks"),
        ("tenants", "0006_gateways"),
    ]

    operations = [
        migrations.AddField(
            model_name="session",
            name="taken_over_by",
            field=models.CharField(blank=True, max_length=100),
        ),
        migrations.CreateModel(
            name="OutboundMessage",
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
                ("client_id", models.CharField(blank=True, max_length=255)),
                ("digest", models.CharField(blank=True, max_length=64)),
                ("text", models.TextField()),
                ("segments", models.JSONField(default=list)),
                ("send_at", models.DateTimeField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("scheduled", "Scheduled"),
                            ("sent", "Sent"),
                            ("failed", "Failed"),
                        ],
                        default="scheduled",
                        max_length=20,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                (
                    "message",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="chat.message",
                    ),
                ),
                (
                    "session",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="chat.session",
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
                "indexes": [
                    models.Index(
                        condition=models.Q(("due_at__isnull", False)),
                        fields=["due_at"],
                        name="outboundmessage_due",
                    ),
                    models.Index(
                        fields=["workspace", "session", "status"], name="outbound_session"
                    ),
                    models.Index(fields=["workspace", "message"], name="outbound_message"),
                    models.Index(fields=["workspace", "created_at"], name="outbound_listing"),
                ],
                "constraints": [
                    tenants.constraints.RowSecurity(name="outboundmessage_own_rows"),
                    tenants.constraints.Reference(
                        cascade=True, field="session", name="outboundmessage_to_session"
                    ),
                    tenants.constraints.Reference(
                        cascade=True, field="message", name="outboundmessage_to_message"
                    ),
                    tenants.constraints.OpenToLookups(
                        name="outboundmessage_lookups", where="due_at IS NOT NULL"
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("client_id", ""), _negated=True),
                        fields=("workspace", "session", "client_id"),
                        name="one_outbound_per_id",
                    ),
                ],
            },
        ),
    ]
