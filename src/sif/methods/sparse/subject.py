"""The word by which the source names what a photo shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from sif.detection.watermark import is_word
from sif.local.vlm import VLM
from sif.methods.sparse.words import is_noun

WITHIN_TOKENS = 32  # of an answer's start
LEAST_GAIN = 2.0  # nats


@dataclass(frozen=True)
class Subject:
    word: str
    start: int  # its tokens in the greedy answer to the plain photo
    end: int

    def named_in(self, text: str) -> bool:
        return self.word.removesuffix("s") in text.lower()


def find_subject(vlm: VLM, greedy: list[int], gains: Sequence[float], usual: Sequence[str]) -> Subject | None:
    """The early noun that owes most to the photo, and that the `usual` answers have too.

    Each token of the greedy answer has its gain in log-odds over a blank image.
    """
    pieces, merits = [vlm.pieces[token] for token in greedy], {}
    for start in range(min(WITHIN_TOKENS, len(pieces))):
        end = next((at for at in range(start + 1, len(pieces)) if not pieces[at][:1].isalpha()), len(pieces))
        text, gain = "".join(pieces[start:end]), sum(gains[start:end])
        if text[:1] == " " and is_word(text[1:]) and gain >= LEAST_GAIN:
            subject = Subject(text[1:], start, end)
            merits[subject] = gain * sum(map(subject.named_in, usual))
    ranked = sorted(filter(merits.get, merits), key=merits.__getitem__, reverse=True)
    return next((each for each in ranked if is_noun(vlm, greedy[each.start : each.end])), None)
