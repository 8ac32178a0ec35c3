"""Record a revision of each pipeline that a unit of work changed, just before it commits.

One change can take several writes, such as a pipeline and then its fallbacks, and a plugin may save
the models directly. So signals note which pipelines were touched, and no caller has to remember.
"""

from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models.functions import Now
from django.db.models.signals import pre_delete, pre_save
from django.dispatch import receiver

from pipelines.models import LINKED_MODELS, Fallback, Pipeline
from pipelines.revisions.models import PipelineRevision
from pipelines.revisions.secrets import secrets_of
from pipelines.revisions.settings import Settings, settings_of, upgrade_settings
from providers.models import Provider
from tenants.context import COMMAND_LINE, Actor
from tenants.models import ApiKey, Member, TenantModel
from tenants.unit_of_work import current_unit


@dataclass(slots=True)
class _Change:
    pipeline_id: UUID
    actor: Actor
    secrets_before: dict[str, Any] | None = None

    def __call__(self, restored_from: int | None = None) -> PipelineRevision | None:
        if (pipeline := lock_pipeline(self.pipeline_id)) is None:
            return None
        settings, secrets = settings_of(pipeline), secrets_of(pipeline)
        before = secrets if self.secrets_before is None else self.secrets_before
        changed = sorted(name for name in before | secrets if before.get(name) != secrets.get(name))
        self.secrets_before = secrets
        latest = pipeline.revisions.order_by("number").last()
        if latest is None or changed or upgrade_settings(latest.settings) != settings:
            latest = pipeline.revisions.create(
                number=latest.number + 1 if latest else 1,
                created_at=Now(),  # The unit of work may have begun before the previous revision.
                settings=settings,
                names=names_in(settings),
                changed_secrets=changed,
                restored_from=restored_from,
                **_author(self.actor),
            )
        if pipeline.revision != latest.number:
            Pipeline.objects.filter(id=pipeline.id).update(revision=latest.number)
        return latest


def record_revision(pipeline: Pipeline, restored_from: int | None = None) -> PipelineRevision:
    """Record a saved pipeline's revision now, if it has changed, and return its latest revision.

    Call this only if you need the revision before the commit, and only after the last write.
    """
    change = current_unit().before_commit.get((Pipeline, pipeline.id))
    if not isinstance(change, _Change):
        change = _Change(pipeline.id, COMMAND_LINE)
    revision = change(restored_from)
    assert revision is not None
    pipeline.revision = revision.number
    return revision


def lock_pipeline(pipeline_id: UUID) -> Pipeline | None:
    return Pipeline.objects.select_for_update(no_key=True).filter(id=pipeline_id).first()


def references_in(settings: Settings) -> dict[type[TenantModel], list[str]]:
    """Return the ids of the rows that the settings refer to, by model."""
    providers = [settings["provider"], settings["transcription_provider"]]
    providers += [each["provider"] for each in settings["fallbacks"]]
    linked = {model: settings[name] for name, model in LINKED_MODELS.items()}
    return {Provider: list(dict.fromkeys(filter(None, providers))), **linked}


def names_in(settings: Settings) -> dict[str, str]:
    """Return the name of each existing row that the settings refer to, by id."""
    groups = (model.objects.filter(id__in=ids) for model, ids in references_in(settings).items())
    return {str(row.id): str(row) for rows in groups for row in rows}


@receiver(pre_save, sender=Pipeline)
@receiver([pre_save, pre_delete], sender=Fallback)
def _note_change(instance: Pipeline | Fallback, **kwargs: Any) -> None:
    pipeline_id = instance.id if isinstance(instance, Pipeline) else instance.pipeline_id
    unit = current_unit()
    if (Pipeline, pipeline_id) not in unit.before_commit:
        stored = lock_pipeline(pipeline_id)
        change = _Change(pipeline_id, unit.actor, secrets_of(stored) if stored else None)
        unit.before_commit[Pipeline, pipeline_id] = change


def _author(actor: Actor) -> dict[str, str]:
    types, name = PipelineRevision.AuthorType, actor.name
    if actor.kind == Actor.KEY:
        kind = types.KEY
        name = ApiKey.objects.filter(id=actor.id).values_list("name", flat=True).first() or ""
    elif actor.kind == Actor.USER and Member.objects.filter(user_id=int(actor.id)).exists():
        kind = types.MEMBER
    else:
        kind = types.OPERATOR if actor.kind in (Actor.USER, Actor.OPERATOR_KEY) else types.SYSTEM
    return {"author_type": kind, "author_id": actor.id, "author_name": name}
