"""Give each pipeline its first revision.

This has its own copy of the rules for a revision's settings, so that later releases can change
theirs. It uses only the plugin API, because only a plugin's form says which settings are secret.
"""

import json
import re
from typing import Any

from django.core.serializers.json import DjangoJSONEncoder
from django.db import migrations
from django.db.models.functions import Now

from pipelines.runners import RUNNERS
from pipelines.settings_forms import SecretField
from pipelines.stages import STAGES

SECRETS = ("webhook_url", "signing_secret", "runner_secrets")
NOT_SETTINGS = {"id", "workspace", "created_at", *SECRETS}
CREDENTIAL = re.compile(
    r"((api|access|secret|private)[_-]?key|secret|password|authorization|credentials?"
    r"|(^|api|auth|access|bearer|session|refresh)[_-]?token)$",
    re.IGNORECASE,
)

REFUSE_UPDATES = """
CREATE FUNCTION refuse_revision_update() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE integrity_constraint_violation USING MESSAGE = 'A pipeline revision cannot be changed.';
END $$;
CREATE TRIGGER pipelinerevision_immutable BEFORE UPDATE ON pipelines_pipelinerevision
    FOR EACH ROW EXECUTE FUNCTION refuse_revision_update();
"""


def settings_of(pipeline: Any) -> Any:
    fields = (each for each in pipeline._meta.fields if each.name not in NOT_SETTINGS)
    values = {each.name: getattr(pipeline, each.attname) for each in fields if each.editable}
    values["aggregation"] = {n: values.pop(f"aggregation_{n}") for n in ("enabled", "delay")}
    values["research"] = {
        **{n: values.pop(f"research_{n}") for n in ("mode", "rounds", "seconds", "tokens")},
        "no_evidence_reply": values.pop("no_evidence_reply"),
    }
    values["fallbacks"] = list(pipeline.fallbacks.order_by("position").values("provider", "model"))
    values["stages"] = [without_secrets(each, STAGES.get(each["name"])) for each in pipeline.stages]
    values["runner_settings"] = without_secrets(
        pipeline.runner_settings.get(pipeline.runner, {}), RUNNERS.get(pipeline.runner)
    )
    values["extra_body"] = hide_credentials(pipeline.extra_body)
    return json.loads(json.dumps(values, cls=DjangoJSONEncoder))


def without_secrets(values: dict[str, Any], plugin: Any) -> dict[str, Any]:
    fields = plugin.settings_form.base_fields if plugin and plugin.settings_form else {}
    return {key: values[key] for key in values if not isinstance(fields.get(key), SecretField)}


def hide_credentials(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: hide_credentials(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(hide_credentials, value))
    return "[hidden]" if value and isinstance(value, str) and CREDENTIAL.search(key) else value


def add_first_revisions(apps: Any, schema_editor: Any) -> None:
    pipelines = apps.get_model("pipelines", "Pipeline").objects.filter(revision=0)
    providers = apps.get_model("providers", "Provider").objects
    for workspace_id in apps.get_model("tenants", "Workspace").objects.values_list("id", flat=True):
        with schema_editor.connection.cursor() as cursor:
            # Row-level security hides every row until this is set, even from the tables' owner.
            cursor.execute("SELECT set_config('manyroom.workspace', %s, true)", [str(workspace_id)])
        own = pipelines.filter(workspace_id=workspace_id)
        names = providers.filter(workspace_id=workspace_id).values_list("id", "name")
        for pipeline in own.defer(*SECRETS):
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
