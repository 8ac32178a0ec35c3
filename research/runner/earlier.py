"""What a session's earlier answers found."""

from chat.models import Attempt, Step
from research.models import Passage
from research.sources import Source, sources_in
from toolbox.protocol import Caller

ANSWERS_REMEMBERED = 10


def earlier_findings(caller: Caller) -> tuple[dict[str, int], dict[int, Source]]:
    """The numbers that are taken, by key, and the sources that may still be cited.

    A passage whose document was deleted or replaced since is not among those.
    """
    answers = Attempt.objects.filter(
        session_id=caller.session_id, status=Attempt.Status.COMPLETED, turn__gt=caller.epoch
    )
    ids = list(answers.order_by("-turn").values_list("id", flat=True)[:ANSWERS_REMEMBERED])
    steps = list(Step.objects.filter(attempt_id__in=ids, kind="source").order_by("position"))
    numbers = {key: step.data["number"] for step in steps for key in step.data["_keys"]}
    newest = {step.data["number"]: step.attempt_id for step in steps}
    cited = {step.data["passage_id"] for step in steps} - {""}
    stored = {
        str(each) for each in Passage.objects.filter(id__in=cited).values_list("id", flat=True)
    }
    return numbers, sources_in(
        step
        for step in steps
        if newest[step.data["number"]] == step.attempt_id
        and step.data["passage_id"] in ("", *stored)
    )
