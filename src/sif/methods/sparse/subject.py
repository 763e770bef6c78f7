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
    """A noun, and where it stands."""

    word: str
    start: int  # its tokens in the greedy answer to the plain photo
    end: int

    def named_in(self, text: str) -> bool:
        """Whether the text has the word, in the singular or the plural."""
        return self.word.removesuffix("s") in text.lower()


def find_subject(vlm: VLM, greedy: list[int], gains: Sequence[float], usual: Sequence[str]) -> Subject | None:
    """The early noun that owes most to the photo, and that the `usual` answers have too.

    Each token of the greedy answer has its gain in log-probability over a blank image.
    """
    pieces = [vlm.pieces[token] for token in greedy]
    scores: dict[Subject, float] = {}
    for start in range(min(WITHIN_TOKENS, len(pieces))):
        end = next((at for at in range(start + 1, len(pieces)) if not pieces[at][:1].isalpha()), len(pieces))
        text = "".join(pieces[start:end])
        gain = sum(gains[start:end])
        if text[:1] == " " and is_word(text[1:]) and gain >= LEAST_GAIN:
            subject = Subject(text[1:], start, end)
            if mentions := sum(subject.named_in(answer) for answer in usual):
                scores[subject] = gain * mentions
    for subject in sorted(scores, key=lambda subject: -scores[subject]):
        if is_noun(vlm, greedy[subject.start : subject.end]):
            return subject
    return None
