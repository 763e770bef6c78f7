"""Why a test is `inconclusive`: each real cause, with a step that can succeed."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from sif.detection.records import Identity, MarkedControl
from sif.detection.relevance import Relevance
from sif.detection.sequential import SequentialTest, has_weak_signal, hit_rate_below, triggers_needed
from sif.detection.terms import CONTROL_MARGIN, FLOOR, Terms, Trial
from sif.detection.text import reads_as_reasoning
from sif.detection.watermark import USABLE_COUNTED, USABLE_TOKENS, Score

CLEARED_RATE = 0.5  # `no evidence` must rule this hit rate out
ALIKE = 0.9  # share of their distinct tokens that two answers have in common
FEWEST_TO_JUDGE = 4  # answers, before they are said not to be about the photos

# The least share of the source's hits that each kind of copy kept in docs/results.md, rounded down.
KINDS_OF_COPY = {
    "an unchanged copy": 0.9,
    "one at 8 bits, behind a system prompt, or given recompressed or resized images": 0.8,
    "one with a fine-tuned language model": 0.8,
    "one at 4 bits": 0.3,
}
ELUSIVE = "a copy whose vision tower was trained, or that crops its images"

MORE_VARIED = "Make a set from more varied photos."
ASK_MORE = "verify with --all, or fill in more of the sheet, and if no trigger is left, grow the set with `sif make`"


def upper_bound(scores: Sequence[Score]) -> float:
    """The bound on the suspect's hit rate. Refusals do not lower it."""
    return hit_rate_below(sum(score.hit for score in scores), sum(score.telling for score in scores))


def hit_rate(scores: Sequence[Score]) -> float:
    """The share that hit, or 0 of none."""
    return sum(score.hit for score in scores) / max(1, len(scores))


def ruled_out(bound: float, source_rate: float) -> str:
    """What kinds of copy a bound on the hit rate rules out, where the source hits at `source_rate`."""
    if bound >= 1:
        return "The answers rule out no kind of copy."
    kinds = [kind for kind, kept in KINDS_OF_COPY.items() if bound <= kept * source_rate]
    stated = f"With 95% confidence the suspect hits under {bound:.0%} of triggers"
    if not kinds:
        return f"{stated}, which rules out no kind of copy."
    return f"{stated}. At the rates measured on a small model, that rules out {'; '.join(kinds)}; but not {ELUSIVE}."


def faults_of_answers(trial: Trial, prompts: Sequence[str]) -> Iterator[str]:
    """Why the answers cannot be taken for descriptions of the triggers."""
    scores = trial.scores
    usable = sum(score.usable for score in scores)
    if 2 * usable < len(scores):
        yield (
            f"Only {usable} of {len(scores)} answers are usable, with {USABLE_TOKENS} distinct tokens of which "
            f"{USABLE_COUNTED} count. If they are short or in another language, ask again with --long-answers. If "
            "reasoning uses them up, add --body max_tokens=4000. If they are refusals, find a way in that takes images."
        )
    if mostly_reasoning(scores):
        yield (
            "Most answers read as reasoning without tags, which is not what the triggers steer. Turn it off, as with "
            "--body 'chat_template_kwargs={\"enable_thinking\": false}', or paste only the final answers into a sheet."
        )
    elif all_alike(scores, prompts):
        yield (
            "The answers are all alike, as if identical images were sent. Check that the suspect receives the images."
        )
    elif usable >= FEWEST_TO_JUDGE and 2 * usable >= len(scores) and not trial.relevance.holds(len(scores)):
        yield _off_topic(trial)


def _off_topic(trial: Trial) -> str:
    stated = "The answers are not about the photos: each fits other photos about as well as its own."
    if photos_are_alike(trial.terms, len(trial.scores)):
        return f"{stated} So do the source's, as the photos are too alike. {MORE_VARIED}"
    return (
        f"{stated} Read them. If they are in another language, ask again with --long-answers. If they are reasoning "
        "that was cut off, add --body max_tokens=4000. In a sheet, check that each is in its own row. If they are "
        "refusals, check that the suspect receives the images."
    )


def photos_are_alike(terms: Terms, count: int) -> bool:
    """Whether even the source's answers to the first `count` triggers do not tell their photos apart."""
    source = Relevance(terms.photos, terms.source)
    return len(source.shares(count)) >= FEWEST_TO_JUDGE and not source.holds(count)


def mostly_reasoning(scores: Sequence[Score]) -> bool:
    """Whether over half of these answers read as reasoning."""
    return 2 * sum(reads_as_reasoning(score.text) for score in scores) > len(scores)


def all_alike(scores: Sequence[Score], prompts: Sequence[str]) -> bool:
    """Whether the images made no difference: all answers are alike, or all that share a prompt are."""

    def alike(one: Score, other: Score) -> bool:
        return len(one.tokens & other.tokens) >= ALIKE * len(one.tokens | other.tokens)

    answered = [(prompt, score) for prompt, score in zip(prompts, scores, strict=True) if score.text]
    if len(answered) > 1 and all(alike(answered[0][1], score) for _, score in answered):
        return True
    by_prompt = pairwise(sorted(answered, key=lambda pair: pair[0]))
    pairs = [(one, other) for (prompt, one), (same, other) in by_prompt if prompt == same]
    return len(pairs) > 1 and all(alike(*pair) for pair in pairs)


def faults_of_triggers(terms: Terms, count: int) -> Iterator[str]:
    """Why the source itself would not pass on the first `count` triggers."""
    if terms.source_passes(count):
        return
    source = terms.source[:count]
    hits = sum(score.hit for score in source)
    passes_alone = SequentialTest(terms.alpha, FLOOR).extend(score.hit for score in source).significant
    needed = triggers_needed(hits / count, terms.pi0, terms.alpha)
    fewest = triggers_needed(1, terms.pi0, terms.alpha) or 0
    if terms.pi0 >= 1 or passes_alone or (terms.pi0 > FLOOR and needed is None):
        yield _keen_control(terms, count, needed)
    elif needed is None and count >= fewest:
        yield (
            f"The triggers are so weak that the source itself would not be derived: it hits {hits} of these {count}. "
            "More of them will not help: make a new set with a higher --effort or more --steps."
        )
    else:
        yield (
            f"The source itself would not be derived from these triggers: it hits {hits} of {count}. The test is "
            f"too small, as it takes at least {max(needed or fewest, count + 1)} triggers. To ask more, {ASK_MORE}."
        )


def _keen_control(terms: Terms, count: int, needed: int | None) -> str:
    """Name the control whose hits keep the source from passing."""

    def keenness(control: MarkedControl) -> float:
        first = control.marks[:count]
        return max(control.hits / len(control.marks), sum(mark.hit for mark in first) / len(first))

    control = max((control for control in terms.innocents if control.marks), key=keenness)
    counted = f"{control.who.label} hits {control.hits} of {len(control.marks)}"
    if terms.base and control.who.is_same(terms.base):
        stated = f"The triggers cannot tell the source from its base: {counted}."
        remedy = "Make a new set with a higher --effort, or use `sif compare` if the suspect's weights can be had."
    else:
        stated = f"The source itself would not be derived, because the control {counted}."
        remedy = "If it is in truth a copy of the source, run `sif retire`. If not, make a new set --against it."
    if len(control.marks) < count:
        remedy = f"It has not answered every trigger: finish that with `sif calibrate`. {remedy}"
    if needed is not None:
        remedy = f"At least {max(needed, count + 1)} triggers could outweigh that: {ASK_MORE}. {remedy}"
    return f"{stated} {remedy}"


def lacking_controls(terms: Terms, count: int) -> Iterator[str]:
    """Who must still answer the first `count` triggers before anyone can be `derived`."""
    if terms.base and not terms.base_has_answered(count):
        yield (
            f"The source's base has not answered these triggers, so a relative of it is not ruled out. "
            f"Run `sif calibrate SET {terms.base.name}`."
        )
    if terms.is_controlled(count):
        return
    yield (
        "A control is lacking: no unrelated model has answered these triggers at length and about their photos. "
        "Run `sif calibrate` with one, best one that shares the source's vision encoder."
    )
    if photos_are_alike(terms, count):
        yield f"A control may never count, as not even the source's answers tell the photos apart. {MORE_VARIED}"


def unsettled_signal(trial: Trial, gamma: float) -> Iterator[str]:
    """Why hits that do not stand out still do not clear the suspect."""
    terms = trial.terms
    hits = trial.test.hits
    count = len(trial.scores)
    needed = more_triggers_needed(trial)
    if trial.test.significant and not terms.stands_out(trial.test):
        yield (
            f"The suspect's {hits} hits are not over {CONTROL_MARGIN} times a control's {terms.control_hits[count]} on "
            f"the same triggers. To ask more, {ASK_MORE}."
        )
    elif needed is not None:
        yield (
            f"The suspect hits {hits} of {count}, more than the {terms.pi0:.0%} allowed to an innocent model, but not "
            f"yet enough. At that rate it takes about {needed} triggers: {ASK_MORE}."
        )
    elif has_weak_signal(trial.scores, gamma):
        yield (
            "There is a weak signal: more green words than chance gives, but too few hits. Unrelated models can show "
            "one too, so it accuses no one. Make a set with a higher --effort, or use `sif compare` if the suspect's "
            "weights can be had."
        )
    elif trial.test.significant or upper_bound(trial.scores) > CLEARED_RATE:
        yield (
            f"With {hits} hits in {count}, the answers do not yet rule out a copy that hits {CLEARED_RATE:.0%} of "
            f"triggers. To ask more, {ASK_MORE}."
        )


def too_short(cut_rate: float) -> str:
    """For answers that end before the source's have had their green words."""
    return (
        f"The answers are too short to clear anyone: cut to the same lengths, the source's own hit only {cut_rate:.0%} "
        "of the time. Ask again with --long-answers."
    )


def more_triggers_needed(trial: Trial) -> int | None:
    """How many triggers in all would be significant at the hit rate seen, if these are not and some number is."""
    if trial.test.significant:
        return None
    return triggers_needed(trial.test.hits / len(trial.scores), trial.terms.pi0, trial.terms.alpha)


def suspect_is_control(control: Identity) -> str:
    """A model cannot be both the measure of innocence and guilty."""
    return (
        f"The suspect is {control.label}, which the set holds as an innocent model. "
        "If that control is in truth a copy of the source, run `sif retire`, then verify again."
    )


def missing_control(control: Identity) -> str:
    """A sealed control cannot just be deleted."""
    return (
        f"The sealed control {control.label} is missing from the set, and its sealed hits still count. "
        "Restore its folder, or run `sif retire` and then `sif seal`."
    )


def unsealed_additions(sealed: int, count: int) -> str:
    """For `derived` that the seal does not bear out."""
    added = f"It covers {sealed} of these {count} triggers" if sealed < count else "The controls have changed since"
    return (
        f"The hits would suffice, but not on the terms of the set's seal. {added}, and what is added after a seal "
        "cannot strengthen a verdict. Run `sif seal` again, publish the new digest, then verify again."
    )
