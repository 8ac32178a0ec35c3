import uuid

import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.scoping
import tenants.unit_of_work


class Migration(migrations.Migration):
    dependencies = [
        ("chat", "0003_lifecycle"),
        ("tenants", "0004_lifecycle"),
    ]

    operations = [
        migrations.AddField(
            model_name="attempt",
            name="awaited_step_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="buffer",
            name="steers",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="message",
            name="envelope",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="message",
            name="stop_reason",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="message",
            name="stopped_by",
            field=models.CharField(blank=True, max_length=50),
        ),
        migrations.AddField(
            model_name="message",
            name="trail",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="session",
            name="reset_at_seq",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="session",
            name="summary",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="session",
            name="summary_until",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="step",
            name="data",
            field=models.JSONField(default=dict),
        ),
        migrations.CreateModel(
            name="Link",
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
                    "from_workspace",
                    models.CharField(help_text="The other workspace's slug.", max_length=63),
                ),
                ("from_workspace_id", models.UUIDField(blank=True, editable=False)),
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
                    tenants.constraints.RowSecurity(name="link_own_rows"),
                    tenants.constraints.Reference(
                        cascade=True, field="workspace", name="link_to_workspace"
                    ),
                    models.UniqueConstraint(
                        fields=("workspace", "from_workspace_id"), name="one_link"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="PeerSend",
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
                ("target_handle_id", models.UUIDField()),
                ("target_address", models.CharField(max_length=100)),
                ("reply_timeout", models.FloatField(null=True)),
                ("root_id", models.UUIDField()),
                ("hops", models.PositiveIntegerField()),
                (
                    "session",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="peer_sends",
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
                        name="peersend_due",
                    ),
                    models.Index(fields=["workspace", "session"], name="peersend_session"),
                ],
                "constraints": [
                    tenants.constraints.RowSecurity(name="peersend_own_rows"),
                    tenants.constraints.Reference(
                        cascade=True, field="session", name="peersend_to_session"
                    ),
                    tenants.constraints.OpenToLookups(
                        name="peersend_lookups", where="due_at IS NOT NULL"
                    ),
                ],
            },
        ),
    ]
