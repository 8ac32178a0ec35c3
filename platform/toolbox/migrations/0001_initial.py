import uuid

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.encryption
import tenants.outbound
import tenants.unit_of_work


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("tenants", "0003_people_keys_and_quotas"),
    ]

    operations = [
        migrations.CreateModel(
            name="McpServer",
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
                    "name",
                    models.CharField(
                        help_text="Pipelines name its tools as NAME/TOOL, or all of them as NAME/*.",
                        max_length=30,
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[a-z0-9]+([_-][a-z0-9]+)*\\Z",
                                "Use lower-case letters and digits, joined by single hyphens or underscores.",
                            )
                        ],
                    ),
                ),
                (
                    "url",
                    models.CharField(
                        help_text="Its streamable HTTP endpoint, such as https://example.com/mcp.",
                        max_length=2000,
                        validators=[tenants.outbound.validate_public_url],
                        verbose_name="URL",
                    ),
                ),
                (
                    "token",
                    tenants.encryption.EncryptedTextField(
                        blank=True,
                        help_text="Sent as a bearer token. Stored encrypted, and never shown again.",
                        validators=[
                            django.core.validators.RegexValidator(
                                "\\A[!-~]{0,8192}\\Z", "A token is printable ASCII, without spaces."
                            )
                        ],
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
                "verbose_name": "MCP server",
                "constraints": [
                    tenants.constraints.RowSecurity(name="mcpserver_own_rows"),
                    tenants.constraints.Reference(
                        cascade=True, field="workspace", name="mcpserver_to_workspace"
                    ),
                    models.UniqueConstraint(fields=("workspace", "name"), name="mcpserver_name"),
                ],
            },
        ),
    ]
