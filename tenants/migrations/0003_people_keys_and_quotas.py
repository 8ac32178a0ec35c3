import uuid

import django.contrib.postgres.fields
import django.core.serializers.json
import django.core.validators
import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

import tenants.constraints
import tenants.scoping
import tenants.unit_of_work


class Migration(migrations.Migration):
    dependencies = [
        ("bots", "0002_previous_secret"),
        ("tenants", "0002_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="AuditEntry",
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
                ("actor_kind", models.CharField(max_length=20)),
                ("actor_id", models.CharField(blank=True, max_length=36)),
                ("actor_name", models.CharField(blank=True, max_length=200)),
                ("action", models.CharField(max_length=100)),
                ("target_id", models.UUIDField(null=True)),
                (
                    "target_name",
                    models.CharField(blank=True, max_length=200, verbose_name="target"),
                ),
                (
                    "changes",
                    models.JSONField(
                        default=dict, encoder=django.core.serializers.json.DjangoJSONEncoder
                    ),
                ),
            ],
            options={
                "verbose_name_plural": "audit log",
            },
        ),
        migrations.CreateModel(
            name="Invitation",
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
                    "role",
                    models.CharField(
                        choices=[
                            ("owner", "Owner"),
                            ("admin", "Admin"),
                            ("operator", "Operator"),
                            ("viewer", "Viewer"),
                        ],
                        max_length=20,
                    ),
                ),
                ("note", models.CharField(blank=True, help_text="Who it is for.", max_length=200)),
                ("digest", models.CharField(editable=False, max_length=64)),
                ("expires_at", models.DateTimeField(editable=False, verbose_name="expires")),
            ],
        ),
        migrations.CreateModel(
            name="Member",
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
                    "role",
                    models.CharField(
                        choices=[
                            ("owner", "Owner"),
                            ("admin", "Admin"),
                            ("operator", "Operator"),
                            ("viewer", "Viewer"),
                        ],
                        max_length=20,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Meter",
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
                ("bucket_full_at", models.DateTimeField(default=tenants.unit_of_work.database_now)),
                ("stored_bytes", models.PositiveBigIntegerField(default=0)),
                ("measured_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="OperatorKey",
            fields=[
                ("name", models.CharField(max_length=200)),
                (
                    "prefix",
                    models.CharField(
                        editable=False, help_text="How the key begins.", max_length=12
                    ),
                ),
                ("digest", models.CharField(editable=False, max_length=64)),
                (
                    "last_used_at",
                    models.DateTimeField(editable=False, null=True, verbose_name="last used"),
                ),
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(), editable=False
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="apikey",
            name="bot",
            field=tenants.scoping.TenantForeignKey(
                blank=True,
                db_constraint=False,
                db_index=False,
                help_text="If set, the key can only send this bot's messages and read its chats.",
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="bots.bot",
            ),
        ),
        migrations.AddField(
            model_name="apikey",
            name="expires_at",
            field=models.DateTimeField(blank=True, null=True, verbose_name="expires"),
        ),
        migrations.AddField(
            model_name="apikey",
            name="last_used_at",
            field=models.DateTimeField(editable=False, null=True, verbose_name="last used"),
        ),
        migrations.AddField(
            model_name="apikey",
            name="scopes",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.CharField(
                    choices=[
                        ("messages:send", "Send messages to bots"),
                        ("sessions:read", "Read sessions, attachments and deliveries"),
                        ("sessions:write", "Chat, cancel, retry, delete and send again"),
                        ("config:read", "Read providers, pipelines and bots"),
                        ("config:write", "Change providers, pipelines and bots"),
                        ("usage:read", "Read usage and quotas"),
                        ("keys:manage", "Manage API keys"),
                        ("members:manage", "Manage members and invitations"),
                        ("audit:read", "Read the audit log"),
                        ("data:erase", "Erase an end user's data"),
                        ("workspace:manage", "Rename the workspace and set its retention"),
                    ],
                    max_length=50,
                ),
                blank=True,
                default=list,
                size=None,
            ),
        ),
        migrations.AddField(
            model_name="workspace",
            name="backlog",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="Messages that await an answer.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
            ),
        ),
        migrations.AddField(
            model_name="workspace",
            name="concurrent_attempts",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="Sessions that are being answered at once.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
            ),
        ),
        migrations.AddField(
            model_name="workspace",
            name="messages_per_minute",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="Messages taken in. A minute's worth may come at once.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
            ),
        ),
        migrations.AddField(
            model_name="workspace",
            name="monthly_tokens",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="Input and output tokens in a calendar month, in UTC.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
            ),
        ),
        migrations.AddField(
            model_name="workspace",
            name="retention_days",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="Messages older than this are deleted. Empty keeps them for ever.",
                null=True,
                validators=[
                    django.core.validators.MinValueValidator(1),
                    django.core.validators.MaxValueValidator(36500),
                ],
            ),
        ),
        migrations.AddField(
            model_name="workspace",
            name="stored_bytes",
            field=models.PositiveBigIntegerField(
                blank=True,
                help_text="The text of messages, and attachments.",
                null=True,
                validators=[django.core.validators.MinValueValidator(1)],
            ),
        ),
        migrations.AddConstraint(
            model_name="apikey",
            constraint=tenants.constraints.Reference(
                cascade=True, field="bot", name="apikey_to_bot"
            ),
        ),
        migrations.AddField(
            model_name="auditentry",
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
        migrations.AddField(
            model_name="invitation",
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
        migrations.AddField(
            model_name="member",
            name="user",
            field=models.ForeignKey(
                editable=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="member",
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
        migrations.AddField(
            model_name="meter",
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
            model_name="auditentry",
            index=models.Index(fields=["workspace", "created_at"], name="auditentry_listing"),
        ),
        migrations.AddConstraint(
            model_name="auditentry",
            constraint=tenants.constraints.RowSecurity(name="auditentry_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="auditentry",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="auditentry_to_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="invitation",
            constraint=tenants.constraints.RowSecurity(name="invitation_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="invitation",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="invitation_to_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="invitation",
            constraint=models.UniqueConstraint(
                fields=("workspace", "digest"), name="invitation_digest"
            ),
        ),
        migrations.AddConstraint(
            model_name="member",
            constraint=tenants.constraints.RowSecurity(name="member_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="member",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="member_to_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="member",
            constraint=tenants.constraints.OpenToLookups(name="member_lookups", where="true"),
        ),
        migrations.AddConstraint(
            model_name="member",
            constraint=models.UniqueConstraint(fields=("workspace", "user"), name="one_role_each"),
        ),
        migrations.AddConstraint(
            model_name="meter",
            constraint=tenants.constraints.RowSecurity(name="meter_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="meter",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="meter_to_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="meter",
            constraint=models.UniqueConstraint(fields=("workspace",), name="one_meter"),
        ),
    ]
