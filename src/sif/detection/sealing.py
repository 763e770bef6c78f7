"""Making a seal, and holding a run's evidence against one."""

from collections.abc import Iterator
from typing import Any

from sif.detection import reasons, relevance, sequential, terms, watermark
from sif.detection.records import MarkedControl, Seal, now
from sif.detection.verdict import RULE_VERSION, trigger_id
from sif.detection.watermark_detector import WatermarkDetector
from sif.records import FORMAT

DEPENDENCE_LEVEL = 1e-4  # the chance that honest lists are flagged


def rule_constants(version: int = RULE_VERSION) -> dict[str, Any]:
    """The numbers of the decision rule, as a seal holds them."""
    constants = {
        "hit_level": watermark.HIT_LEVEL,
        "min_green": watermark.MIN_GREEN,
        "usable_tokens": watermark.USABLE_TOKENS,
        "usable_counted": watermark.USABLE_COUNTED,
        "min_word_letters": watermark.MIN_WORD_LETTERS,
        "floor": terms.FLOOR,
        "control_margin": terms.CONTROL_MARGIN,
        "bets": list(sequential.BETS),
    }
    if version == 1:
        return constants
    return constants | {
        "version": RULE_VERSION,
        "scored_tokens": watermark.SCORED_TOKENS,
        "relevance": [relevance.BLOCK, relevance.LEAST_SHARE, relevance.MOST_SHARE, relevance.CHANCE_MARGIN],
        "cleared_rate": reasons.CLEARED_RATE,
        "patience": [sequential.PATIENCE, sequential.PATIENCE_PER_HIT],
    }


def seal_of(detector: WatermarkDetector, alpha: float) -> Seal:
    """A seal of the evidence as it stands. If nothing has changed since an earlier seal, that one."""
    evidence = detector.evidence
    seal = Seal(
        format=FORMAT,
        date=now(),
        source=evidence.source,
        rule=detector.rule,
        constants=rule_constants(),
        alpha=alpha,
        triggers=[trigger.commitment() for trigger in evidence.triggers],
        controls=detector.marked_controls,
        base=evidence.base,
        against=evidence.against,
        retired=evidence.retired,
    )
    return next((old for old in evidence.seals if _contents(old) == _contents(seal)), seal)


def _contents(seal: Seal) -> list[object]:
    """What a seal commits to, whichever version of the rule scored it."""
    controls = [(control.who, _commitments(control)) for control in seal.controls]
    return [seal.source, seal.rule, seal.alpha, seal.triggers, controls, seal.base, seal.against, seal.retired]


def _commitments(control: MarkedControl) -> list[str]:
    return [mark.commitment for mark in control.marks]


def breaches(detector: WatermarkDetector, seal: Seal, version: int) -> Iterator[str]:
    """Each way in which evidence that this version of the rule scored differs from the seal. Additions are none."""
    evidence = detector.evidence
    sealed_version = RULE_VERSION if "version" in seal.constants else 1
    if (evidence.source, evidence.rule, rule_constants(sealed_version)) != (seal.source, seal.rule, seal.constants):
        yield "The source, the tokenizer or the rule's settings are not the sealed ones."
    if version < sealed_version:
        yield "The run was decided by an older rule than the sealed one."
    if (evidence.base, evidence.against) != (seal.base, seal.against):
        yield "The source's base, or the models that making steered against, are not the sealed ones."
    for trigger, commitment in zip(evidence.triggers, seal.triggers, strict=False):
        if trigger.commitment() != commitment:
            yield f"Trigger {trigger_id(trigger.index)} is not the sealed one: it was changed, or one was left out."
    for retirement in seal.retired:
        if retirement not in evidence.retired:
            yield f"The sealed retirement of the control {retirement.who.label} was changed or left out."
    present = {control.who.slug: control for control in detector.marked_controls}
    retired = {retirement.who.slug: retirement for retirement in evidence.retired}
    for sealed in seal.controls:
        control = present.get(sealed.who.slug)
        holder = control or retired.get(sealed.who.slug)
        if holder is None or (control and not _continues(control, sealed, sealed_version == version)):
            yield f"The answers of the sealed control {sealed.who.label} were changed or left out."
        elif holder.who != sealed.who or (control and sealed.related and not control.related):
            yield f"The sealed control {sealed.who.label} is given another name or role."


def _continues(control: MarkedControl, sealed: MarkedControl, scored_alike: bool) -> bool:
    """Whether the control's answers begin with the sealed ones."""
    if scored_alike:
        return control.marks[: len(sealed.marks)] == sealed.marks
    return _commitments(control)[: len(sealed.marks)] == _commitments(sealed)


def key_dependence(detector: WatermarkDetector) -> Iterator[str]:
    """Lists of uncounted tokens whose share of green is too far from γ to have been chosen without the key."""
    gamma = detector.rule.gamma
    level = DEPENDENCE_LEVEL / 4  # two tails, for the lists one by one and for all together
    greens = [len(each.green_among(each.uncounted)) for each in detector.watermarks]
    sizes = [len(each.uncounted) for each in detector.watermarks]
    lists = [
        (f"trigger {trigger_id(index)}", green, size, level / len(sizes))
        for index, (green, size) in enumerate(zip(greens, sizes, strict=True))
    ]
    for name, green, size, least in [*lists, ("all triggers together", sum(greens), sum(sizes), level)]:
        too_many = watermark.binomial_tail(green, size, gamma)
        too_few = watermark.binomial_tail(size - green, size, 1 - gamma)
        if min(too_many, too_few) < least:
            yield (
                f"The list of counted tokens depends on its key for {name}: {green} of the {size} tokens "
                f"left out are green, where chance gives {gamma * size:.0f}."
            )
