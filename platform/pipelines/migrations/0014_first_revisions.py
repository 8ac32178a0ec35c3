from typing import Any

from django.db import migrations
from django.db.models.functions import Now

from pipelines.revisions.settings import settings_of

REFUSE_UPDATES = """
CREATE FUNCTION refuse_revision_update() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = 'A pipeline revision cannot be changed.';
END $$;
CREATE TRIGGER pipelinerevision_immutable BEFORE UPDATE ON pipelines_pipelinerevision
    FOR EACH ROW EXECUTE FUNCTION refuse_revision_update();
"""


def add_first_revisions(apps: Any, schema_editor: Any) -> None:
    pipelines = apps.get_model("pipelines", "Pipeline").objects.filter(revision=0)
    providers = apps.get_model("providers", "Provider").objects
    for workspace_id in apps.get_model("tenants", "Workspace").objects.values_list("id", flat=True):
        with schema_editor.connection.cursor() as cursor:
            # Row-level security hides every row until this is set, even from the tables' owner.
            cursor.execute("SELECT set_config('manyroom.workspace', %s, true)", [str(workspace_id)])
        own = pipelines.filter(workspace_id=workspace_id)
        names = providers.filter(workspace_id=workspace_id).values_list("id", "name")
        for pipeline in own.defer("webhook_url", "signing_secret", "runner_secrets"):
            settings = settings_of(pipeline)
            pipeline.revisions.create(
                workspace_id=workspace_id,
                created_at=Now(),
                number=1,
                settings=settings,
                names={str(key): name for key, name in names if str(key) in str(settings)},
            )
        own.update(revision=1)


class Migration(migrations.Migration):
    dependencies = [("pipelines", "0013_revisions")]

    operations = [
        migrations.RunSQL([REFUSE_UPDATES], "DROP FUNCTION refuse_revision_update CASCADE"),
        migrations.RunPython(add_first_revisions, migrations.RunPython.noop),
    ]
