from typing import Any

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models, transaction


def mark_takeovers(apps: Any, schema_editor: Any) -> None:
    for workspace_id in apps.get_model("tenants", "Workspace").objects.values_list("id", flat=True):
        with transaction.atomic(), schema_editor.connection.cursor() as cursor:
            cursor.execute("SELECT set_config('manyroom.workspace', %s, true)", [str(workspace_id)])
            cursor.execute(
                "UPDATE chat_session SET handling = 'human'"
                " WHERE workspace_id = %s AND taken_over_by <> ''",
                [workspace_id],
            )


class Migration(migrations.Migration):
    # The sessions may be many, so no step blocks writes, and every step can be repeated.
    atomic = False

    dependencies = [("chat", "0020_handoffs")]

    operations = [
        migrations.RunSQL(
            "DROP INDEX CONCURRENTLY IF EXISTS session_handling", migrations.RunSQL.noop
        ),
        AddIndexConcurrently(
            model_name="session",
            index=models.Index(
                condition=models.Q(("handling", "bot"), _negated=True),
                fields=["workspace", "handling", "active_at"],
                name="session_handling",
            ),
        ),
        migrations.RunSQL(
            "DROP INDEX CONCURRENTLY IF EXISTS session_waiting", migrations.RunSQL.noop
        ),
        AddIndexConcurrently(
            model_name="session",
            index=models.Index(
                condition=models.Q(("waiting_since__isnull", False)),
                fields=["workspace", "waiting_since"],
                name="session_waiting",
            ),
        ),
        migrations.RunSQL(
            "DROP INDEX CONCURRENTLY IF EXISTS session_assignee", migrations.RunSQL.noop
        ),
        AddIndexConcurrently(
            model_name="session",
            index=models.Index(
                condition=models.Q(("assignee_id__isnull", False)),
                fields=["workspace", "assignee_id"],
                name="session_assignee",
            ),
        ),
        migrations.RunPython(mark_takeovers, migrations.RunPython.noop),
    ]
