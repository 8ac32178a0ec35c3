"""Restore a revision, or duplicate a pipeline. The caller must be in a unit of work."""

from itertools import count

from django.core.exceptions import ValidationError

from pipelines.actions import save_pipeline
from pipelines.models import Pipeline
from pipelines.revisions.models import PipelineRevision
from pipelines.revisions.recording import lock_pipeline, names_in, record_revision, references_in
from pipelines.revisions.settings import Settings, build_pipeline, settings_of, upgrade_settings
from tenants import audit
from tenants.errors import NotFound, Refusal


class CannotRestore(Refusal):
    code = "cannot_restore"


def get_revision(pipeline: Pipeline, number: int) -> PipelineRevision:
    if (revision := pipeline.revisions.filter(number=number).first()) is None:
        raise NotFound(f"The pipeline “{pipeline}” has no revision {number}.")
    return revision


def restore_revision(revision: PipelineRevision) -> PipelineRevision:
    """Give a pipeline a revision's settings, and return its latest revision afterwards.

    The pipeline keeps its current secrets. If it has these settings already, nothing changes.
    """
    if (current := lock_pipeline(revision.pipeline_id)) is None:
        raise NotFound("The pipeline has been deleted.")
    settings = upgrade_settings(revision.settings)
    if settings == settings_of(current):
        return record_revision(current)
    problems = _deleted_references(settings, revision.names)
    if not problems:
        try:
            save_pipeline(pipeline := build_pipeline(settings, current))
        except ValidationError as error:
            problems = [f"{k}: {' '.join(texts)}" for k, texts in error.message_dict.items()]
    if problems:
        raise CannotRestore(f"Revision {revision.number} cannot be restored. {' '.join(problems)}")
    latest = record_revision(pipeline, restored_from=revision.number)
    if latest.number != current.revision:
        audit.record("pipeline.restored", pipeline, revision=revision.number)
    return get_revision(pipeline, latest.number)


def duplicate_pipeline(original: Pipeline, name: str = "") -> Pipeline:
    """Create a copy with the same settings and secrets, but its own history and signing secret."""
    if (source := lock_pipeline(original.id)) is None:
        raise NotFound("The pipeline has been deleted.")
    settings = settings_of(source) | {"name": name or _name_of_copy(source.name)}
    disabled = {each.name: each.settings for each in source.disabled_stages.all()}
    source.signing_secret = ""
    pipeline, blank = build_pipeline(settings, source), Pipeline()
    pipeline.id, pipeline.created_at, pipeline.revision = blank.id, blank.created_at, 0
    pipeline._state.adding = True
    save_pipeline(pipeline, disabled)
    record_revision(pipeline)
    return pipeline


def _deleted_references(settings: Settings, old_names: dict[str, str]) -> list[str]:
    existing = names_in(settings)
    return [
        f"It uses the {model._meta.verbose_name} “{old_names.get(each, each)}”, which was deleted."
        for model, ids in references_in(settings).items()
        for each in ids
        if each not in existing
    ]


def _name_of_copy(name: str) -> str:
    """Return an unused name, because a configuration file finds a pipeline by its name."""
    taken = set(Pipeline.objects.values_list("name", flat=True))
    names = (f"{name[:185]} (copy{f' {number}' if number > 1 else ''})" for number in count(1))
    return next(each for each in names if each not in taken)
