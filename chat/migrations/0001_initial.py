import uuid

import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.encryption
import tenants.scoping
import tenants.unit_of_work


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("bots", "0001_initial"),
        ("pipelines", "0001_initial"),
        ("tenants", "0002_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Attempt",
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
                ("turn", models.PositiveBigIntegerField()),
                (
                    "message_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), size=None
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("cancelling", "Cancelling"),
                            ("completed", "Completed"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                        max_length=20,
                    ),
                ),
                ("error_code", models.CharField(blank=True, max_length=50)),
                ("error", models.TextField(blank=True)),
                ("draft", models.PositiveBigIntegerField(default=0)),
                ("partial_text", models.TextField(blank=True)),
                ("workers_lost", models.PositiveSmallIntegerField(default=0)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("input_tokens", models.PositiveBigIntegerField(default=0)),
                ("output_tokens", models.PositiveBigIntegerField(default=0)),
                ("started_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "pipeline",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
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
        ),
        migrations.CreateModel(
            name="Session",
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
                    "chat_type",
                    models.CharField(
                        blank=True,
                        choices=[("person", "Person"), ("group", "Group")],
                        max_length=20,
                    ),
                ),
                ("chat_id", models.CharField(blank=True, max_length=255)),
                ("handle_name", models.CharField(max_length=20)),
                ("title", models.CharField(blank=True, max_length=200)),
                ("title_message_id", models.UUIDField(null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[("active", "Active"), ("archived", "Archived")],
                        default="active",
                        max_length=20,
                    ),
                ),
                ("active_attempt_id", models.UUIDField(null=True)),
                ("message_count", models.PositiveIntegerField(default=0)),
                ("buffer_count", models.PositiveIntegerField(default=0)),
                ("last_seq", models.PositiveBigIntegerField(default=0)),
                ("active_at", models.DateTimeField(default=tenants.unit_of_work.database_now)),
                (
                    "bot",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="bots.bot",
                    ),
                ),
                (
                    "pipeline",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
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
        ),
        migrations.CreateModel(
            name="Receipt",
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
                ("client_id", models.CharField(max_length=255)),
                ("digest", models.CharField(max_length=64)),
                ("message_id", models.UUIDField()),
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
            ],
        ),
        migrations.CreateModel(
            name="Message",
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
                ("position", models.PositiveBigIntegerField()),
                ("turn", models.PositiveBigIntegerField(null=True)),
                (
                    "role",
                    models.CharField(
                        choices=[
                            ("user", "User"),
                            ("assistant", "Assistant"),
                            ("peer", "Peer"),
                            ("notice", "Notice"),
                        ],
                        max_length=20,
                    ),
                ),
                ("text", models.TextField()),
                ("segments", models.JSONField(default=list)),
                ("sender_id", models.CharField(blank=True, max_length=255)),
                ("sender_name", models.CharField(blank=True, max_length=255)),
                ("routed_by_rule", models.BooleanField(default=False)),
                ("partial", models.BooleanField(default=False)),
                (
                    "attempt",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="messages",
                        to="chat.attempt",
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
                (
                    "session",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="messages",
                        to="chat.session",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Event",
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
                ("seq", models.PositiveBigIntegerField()),
                ("type", models.CharField(max_length=50)),
                ("data", models.JSONField()),
                ("subject_id", models.UUIDField(null=True)),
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
                (
                    "session",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="events",
                        to="chat.session",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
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
                ("position", models.PositiveBigIntegerField()),
                (
                    "reply_to",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), size=None
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                        ],
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("tries", models.PositiveIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                ("queued_at", models.DateTimeField(default=tenants.unit_of_work.database_now)),
                ("delivered_at", models.DateTimeField(null=True)),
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
                (
                    "message",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="deliveries",
                        to="chat.message",
                    ),
                ),
                (
                    "session",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="deliveries",
                        to="chat.session",
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "deliveries",
            },
        ),
        migrations.CreateModel(
            name="Buffer",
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
                ("sender_id", models.CharField(blank=True, max_length=255)),
                (
                    "message_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.UUIDField(), default=list, size=None
                    ),
                ),
                ("position", models.PositiveBigIntegerField()),
                (
                    "pipeline",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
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
                (
                    "session",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="buffers",
                        to="chat.session",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="attempt",
            name="session",
            field=tenants.scoping.TenantForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="attempts",
                to="chat.session",
            ),
        ),
        migrations.CreateModel(
            name="Attachment",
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
                ("name", models.CharField(max_length=255)),
                (
                    "content_type",
                    models.CharField(default="application/octet-stream", max_length=100),
                ),
                ("size", models.PositiveBigIntegerField(default=0)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("ready", "Ready"),
                            ("failed", "Failed"),
                            ("discarded", "Discarded"),
                        ],
                        default="pending",
                        max_length=20,
                    ),
                ),
                ("source_url", tenants.encryption.EncryptedTextField(blank=True)),
                ("tries", models.PositiveSmallIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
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
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="chat.session",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Step",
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
                ("position", models.PositiveBigIntegerField()),
                ("kind", models.CharField(max_length=50)),
                ("text", models.TextField()),
                (
                    "attempt",
                    tenants.scoping.TenantForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="steps",
                        to="chat.attempt",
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
            },
        ),
        migrations.CreateModel(
            name="Ticket",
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
                ("digest", models.CharField(max_length=64)),
                ("key_id", models.UUIDField(null=True)),
                ("login", tenants.encryption.EncryptedTextField(blank=True)),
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
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["workspace", "created_at"], name="session_listing"),
        ),
        migrations.AddIndex(
            model_name="session",
            index=models.Index(fields=["workspace", "active_at"], name="session_activity"),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=tenants.constraints.RowSecurity(name="session_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=models.UniqueConstraint(
                fields=("workspace", "id"), name="session_in_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="session_to_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=tenants.constraints.Reference(
                cascade=False, field="bot", name="session_to_bot"
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=tenants.constraints.Reference(
                cascade=False, field="pipeline", name="session_to_pipeline"
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=models.UniqueConstraint(
                fields=("workspace", "bot", "chat_type", "chat_id"), name="one_session_per_chat"
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=models.UniqueConstraint(
                fields=("workspace", "handle_name"), name="session_handle"
            ),
        ),
        migrations.AddConstraint(
            model_name="receipt",
            constraint=tenants.constraints.RowSecurity(name="receipt_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="receipt",
            constraint=tenants.constraints.Reference(
                cascade=True, field="session", name="receipt_to_session"
            ),
        ),
        migrations.AddConstraint(
            model_name="receipt",
            constraint=models.UniqueConstraint(
                fields=("workspace", "session", "client_id"), name="one_receipt_per_id"
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(
                fields=["workspace", "session", "turn", "position"], name="message_history"
            ),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(fields=["workspace", "attempt"], name="message_attempt"),
        ),
        migrations.AddIndex(
            model_name="message",
            index=models.Index(fields=["workspace", "created_at"], name="message_listing"),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=tenants.constraints.RowSecurity(name="message_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                fields=("workspace", "id"), name="message_in_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=tenants.constraints.Reference(
                cascade=True, field="session", name="message_to_session"
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=tenants.constraints.Reference(
                cascade=True, field="attempt", name="message_to_attempt"
            ),
        ),
        migrations.AddConstraint(
            model_name="message",
            constraint=models.UniqueConstraint(
                fields=("workspace", "session", "position"), name="message_order"
            ),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=tenants.constraints.RowSecurity(name="event_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=tenants.constraints.Reference(
                cascade=True, field="session", name="event_to_session"
            ),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(
                fields=("workspace", "session", "seq"), name="event_order"
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["due_at"],
                name="delivery_due",
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                fields=["workspace", "session", "status", "position"], name="delivery_order"
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["workspace", "message"], name="delivery_message"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["workspace", "created_at"], name="delivery_listing"),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=tenants.constraints.RowSecurity(name="delivery_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=tenants.constraints.Reference(
                cascade=True, field="session", name="delivery_to_session"
            ),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=tenants.constraints.Reference(
                cascade=True, field="message", name="delivery_to_message"
            ),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=tenants.constraints.OpenToLookups(
                name="delivery_lookups", where="due_at IS NOT NULL"
            ),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(
                condition=models.Q(("due_at__isnull", False)),
                fields=("workspace", "session"),
                name="one_delivery_at_a_time",
            ),
        ),
        migrations.AddIndex(
            model_name="buffer",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="buffer_due"
            ),
        ),
        migrations.AddConstraint(
            model_name="buffer",
            constraint=tenants.constraints.RowSecurity(name="buffer_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="buffer",
            constraint=tenants.constraints.Reference(
                cascade=True, field="session", name="buffer_to_session"
            ),
        ),
        migrations.AddConstraint(
            model_name="buffer",
            constraint=tenants.constraints.Reference(
                cascade=False, field="pipeline", name="buffer_to_pipeline"
            ),
        ),
        migrations.AddConstraint(
            model_name="buffer",
            constraint=tenants.constraints.OpenToLookups(
                name="buffer_lookups", where="due_at IS NOT NULL"
            ),
        ),
        migrations.AddConstraint(
            model_name="buffer",
            constraint=models.UniqueConstraint(
                fields=("workspace", "session", "position"), name="buffer_order"
            ),
        ),
        migrations.AddConstraint(
            model_name="buffer",
            constraint=models.UniqueConstraint(
                condition=models.Q(("due_at__isnull", False)),
                fields=("workspace", "session", "pipeline", "sender_id"),
                name="one_open_buffer",
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)), fields=["due_at"], name="attempt_due"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=tenants.constraints.RowSecurity(name="attempt_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                fields=("workspace", "id"), name="attempt_in_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=tenants.constraints.Reference(
                cascade=True, field="session", name="attempt_to_session"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=tenants.constraints.Reference(
                cascade=False, field="pipeline", name="attempt_to_pipeline"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=tenants.constraints.OpenToLookups(
                name="attempt_lookups", where="due_at IS NOT NULL"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                fields=("workspace", "session", "turn"), name="attempt_order"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status__in", ["queued", "running", "cancelling"])),
                fields=("workspace", "session"),
                name="one_live_attempt",
            ),
        ),
        migrations.AddIndex(
            model_name="attachment",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["due_at"],
                name="attachment_due",
            ),
        ),
        migrations.AddIndex(
            model_name="attachment",
            index=models.Index(fields=["workspace", "session"], name="attachment_session"),
        ),
        migrations.AddIndex(
            model_name="attachment",
            index=models.Index(fields=["workspace", "message"], name="attachment_message"),
        ),
        migrations.AddIndex(
            model_name="attachment",
            index=models.Index(fields=["workspace", "created_at"], name="attachment_listing"),
        ),
        migrations.AddConstraint(
            model_name="attachment",
            constraint=tenants.constraints.RowSecurity(name="attachment_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="attachment",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="attachment_to_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="attachment",
            constraint=tenants.constraints.Reference(
                cascade=False, field="session", name="attachment_to_session"
            ),
        ),
        migrations.AddConstraint(
            model_name="attachment",
            constraint=tenants.constraints.Reference(
                cascade=False, field="message", name="attachment_to_message"
            ),
        ),
        migrations.AddConstraint(
            model_name="attachment",
            constraint=tenants.constraints.OpenToLookups(
                name="attachment_lookups", where="due_at IS NOT NULL"
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=tenants.constraints.RowSecurity(name="step_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=tenants.constraints.Reference(
                cascade=True, field="attempt", name="step_to_attempt"
            ),
        ),
        migrations.AddConstraint(
            model_name="step",
            constraint=models.UniqueConstraint(
                fields=("workspace", "attempt", "position"), name="step_order"
            ),
        ),
        migrations.AddConstraint(
            model_name="ticket",
            constraint=tenants.constraints.RowSecurity(name="ticket_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="ticket",
            constraint=tenants.constraints.Reference(
                cascade=True, field="session", name="ticket_to_session"
            ),
        ),
        migrations.AddConstraint(
            model_name="ticket",
            constraint=models.UniqueConstraint(
                fields=("workspace", "session", "digest"), name="ticket_digest"
            ),
        ),
    ]
