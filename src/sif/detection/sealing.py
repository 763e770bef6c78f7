"""Making a seal, and holding a run's evidence against one."""

from collections.abc import Iterator

from sif.detection.detector import Detector
from sif.detection.records import Seal, SealedControl, now, rule_constants
from sif.detection.verdict import trigger_id
from sif.detection.watermark import binomial_tail
from sif.records import FORMAT

DEPENDENCE_LEVEL = 1e-4  # the chance that honest lists are flagged


def seal_of(detector: Detector, alpha: float) -> Seal:
    """A seal of the case as it stands. If nothing has changed since an earlier seal, that one."""
    evidence = detector.evidence
    controls = zip(evidence.controls, detector.control_marks, strict=True)
    seal = Seal(
        format=FORMAT,
        date=now(),
        source=evidence.source,
        rule=detector.rule,
        constants=rule_constants(),
        alpha=alpha,
        triggers=[trigger.commitment() for trigger in evidence.triggers],
        controls=[SealedControl(who=control.who, marks=marks) for control, marks in controls],
    )
    return next((old for old in evidence.seals if old == seal.model_copy(update={"date": old.date})), seal)


def breaches(detector: Detector, seal: Seal) -> Iterator[str]:
    """Each way in which the evidence differs from what was sealed. Additions are none."""
    evidence = detector.evidence
    if (evidence.source, evidence.rule, rule_constants()) != (seal.source, seal.rule, seal.constants):
        yield "The source, the tokenizer or the rule's settings are not the sealed ones."
    for trigger, sealed in zip(evidence.triggers, seal.triggers, strict=False):
        if trigger.commitment() != sealed:
            yield f"Trigger {trigger_id(trigger.index)} is not the sealed one: it was changed, or one was left out."
    marks = {control.who.slug: marks for control, marks in zip(evidence.controls, detector.control_marks, strict=True)}
    for control in seal.controls:
        if marks.get(control.who.slug, [])[: len(control.marks)] != control.marks:
            yield f"The answers of the sealed control {control.who.label} were changed or left out."


def key_dependence(detector: Detector) -> Iterator[str]:
    """Lists of uncounted tokens whose share of green is too far from γ to have been chosen without the key."""
    gamma = detector.rule.gamma
    lists = {
        f"trigger {trigger_id(index)}": (len(mark.green_among(mark.uncounted)), len(mark.uncounted))
        for index, mark in enumerate(detector.watermarks)
    }
    pooled = sum(green for green, _ in lists.values()), sum(size for _, size in lists.values())
    levels = dict.fromkeys(lists, DEPENDENCE_LEVEL / 4 / len(lists)) | {"all triggers together": DEPENDENCE_LEVEL / 4}
    for (name, level), (green, size) in zip(levels.items(), [*lists.values(), pooled], strict=True):
        if min(binomial_tail(green, size, gamma), binomial_tail(size - green, size, 1 - gamma)) < level:
            yield (
                f"The list of counted tokens depends on its key for {name}: {green} of the {size} tokens "
                f"left out are green, where chance gives {gamma * size:.0f}."
            )
