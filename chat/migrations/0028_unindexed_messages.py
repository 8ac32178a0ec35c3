from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    # The messages may be many, so no step blocks writes, and every step can be repeated.
    atomic = False

    dependencies = [("chat", "0027_message_index")]

    operations = [
        migrations.RunSQL(
            "DROP INDEX CONCURRENTLY IF EXISTS message_unindexed", migrations.RunSQL.noop
        ),
        AddIndexConcurrently(
            model_name="message",
            index=models.Index(
                condition=models.Q(("is_indexed", False)),
                fields=["workspace", "created_at"],
                name="message_unindexed",
            ),
        ),
    ]
