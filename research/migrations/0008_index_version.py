from typing import Any
from uuid import UUID

from django.db import migrations, models
from django.db.models.functions import Now


def queue_documents(apps: Any, cursor: Any, workspace_id: UUID) -> None:
    """Have workers read the documents again from their stored bytes. They keep their status."""
    cursor.execute("SELECT set_config('manyroom.workspace', %s, true)", [str(workspace_id)])
    old = apps.get_model("research", "Document").objects.filter(
        workspace_id=workspace_id, index_version=1
    )
    stored = old.exclude(stage="fetch").exclude(error__startswith="This is being deleted.")
    stored.update(stage="read", tries=0, lease_token=None, due_at=Now())


def queue_all_documents(apps: Any, schema_editor: Any) -> None:
    for workspace_id in apps.get_model("tenants", "Workspace").objects.values_list("id", flat=True):
        queue_documents(apps, schema_editor, workspace_id)
    schema_editor.execute("SELECT set_config('manyroom.workspace', '', true)")


class Migration(migrations.Migration):
    dependencies = [
        ("research", "0007_sources"),
    ]

    operations = [
        migrations.AddField(
            model_name="document",
            name="index_version",
            field=models.PositiveSmallIntegerField(db_default=1, default=2, editable=False),
        ),
        migrations.AddField(
            model_name="embedding",
            name="digest",
            field=models.CharField(blank=True, db_default="", default="", max_length=32),
        ),
        migrations.AddField(
            model_name="knowledgebase",
            name="relevance_floor",
            field=models.CharField(
                choices=[("normal", "Normal"), ("low", "Low"), ("off", "Off")],
                db_default="normal",
                default="normal",
                help_text="How well a passage must match a question before a bot uses it. Lower this if the bot declines questions that the documents answer.",
                max_length=20,
            ),
        ),
        migrations.AddField(
            model_name="knowledgebase",
            name="model_first_number",
            field=models.PositiveBigIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.RunPython(queue_all_documents, migrations.RunPython.noop),
    ]
