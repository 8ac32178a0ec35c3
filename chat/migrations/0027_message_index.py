import uuid

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
from django.db import migrations, models

import tenants.constraints
import tenants.scoping
import tenants.unit_of_work

# Whatever changes a message's text, its old words must leave the index in the same transaction.
UNINDEX_CHANGED_TEXT = """
CREATE FUNCTION unindex_message() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM chat_indexentry WHERE id = OLD.id;
    NEW.is_indexed := false;
    RETURN NEW;
END $$;
CREATE TRIGGER unindex_changed_text BEFORE UPDATE OF text ON chat_message
FOR EACH ROW WHEN (OLD.text <> NEW.text) EXECUTE FUNCTION unindex_message()
"""


class Migration(migrations.Migration):
    dependencies = [
        ("chat", "0026_test_sets"),
        ("tenants", "0019_accounts"),
    ]

    operations = [
        migrations.CreateModel(
            name="IndexEntry",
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
                ("session_id", models.UUIDField()),
                (
                    "keys",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.IntegerField(), size=None
                    ),
                ),
                ("length", models.PositiveIntegerField()),
            ],
            options={
                "verbose_name_plural": "index entries",
            },
        ),
        migrations.CreateModel(
            name="IndexRun",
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
            ],
        ),
        migrations.AddField(
            model_name="message",
            name="is_indexed",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="indexentry",
            name="message",
            field=tenants.scoping.TenantForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="chat.message",
            ),
        ),
        migrations.AddField(
            model_name="indexentry",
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
            model_name="indexrun",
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
            model_name="indexentry",
            index=models.Index(fields=["message"], name="indexentry_message"),
        ),
        migrations.AddIndex(
            model_name="indexentry",
            index=django.contrib.postgres.indexes.GinIndex(
                fields=["keys"], gin_pending_list_limit=1024, name="indexentry_keys"
            ),
        ),
        migrations.AddConstraint(
            model_name="indexentry",
            constraint=tenants.constraints.RowSecurity(name="indexentry_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="indexentry",
            constraint=tenants.constraints.Reference(
                cascade=True, field="message", name="indexentry_to_message"
            ),
        ),
        migrations.AddConstraint(
            model_name="indexentry",
            constraint=tenants.constraints.SearchPolicy(
                name="indexentry_search",
                where="keys @> COALESCE(NULLIF(current_setting('manyroom.all_keys', true), ''), '{0}')::integer[] AND keys && COALESCE(NULLIF(current_setting('manyroom.any_key', true), ''), '{0}')::integer[]",
            ),
        ),
        migrations.AddIndex(
            model_name="indexrun",
            index=models.Index(
                condition=models.Q(("due_at__isnull", False)),
                fields=["due_at"],
                name="indexrun_due",
            ),
        ),
        migrations.AddConstraint(
            model_name="indexrun",
            constraint=tenants.constraints.RowSecurity(name="indexrun_own_rows"),
        ),
        migrations.AddConstraint(
            model_name="indexrun",
            constraint=tenants.constraints.Reference(
                cascade=True, field="workspace", name="indexrun_to_workspace"
            ),
        ),
        migrations.AddConstraint(
            model_name="indexrun",
            constraint=tenants.constraints.OpenToLookups(
                name="indexrun_lookups", where="due_at IS NOT NULL"
            ),
        ),
        migrations.AddConstraint(
            model_name="indexrun",
            constraint=models.UniqueConstraint(fields=("workspace",), name="one_index_run"),
        ),
        migrations.RunSQL([UNINDEX_CHANGED_TEXT], "DROP FUNCTION unindex_message CASCADE"),
    ]
