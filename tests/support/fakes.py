"""Sets and answers that need no model."""

import json
import random
from functools import cache
from itertools import product
from unittest.mock import patch

import numpy as np
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import sif
from sif.detection.records import Identity, Rule
from sif.detection.watermark import Watermark
from sif.digests import sha256
from sif.inputs.photos import encode
from sif.progress import silent
from sif.responders.base import Reply
from sif.store.sets import FingerprintSet, Making, Trigger
from sif.verification.controls import add_control
from sif.verification.suspect import Suspect

WORDS = ["".join(letters) for letters in product("bdfgklmnprst", "aeiou", "bdfgklmnprst", "aeiou")]
MASTER_KEY = bytes(range(32))


def word_tokenizer(words=WORDS):
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate([*words, "[unk]"])}, "[unk]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


def picture(seed, size=(48, 40)):
    """Smooth, like a photo."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def save_photos(folder, count, first=0):
    folder.mkdir(exist_ok=True)
    for number in range(first, first + count):
        picture(number, (60 + 9 * (number % 4), 70)).save(folder / f"photo{number}.jpg")
    return folder


@cache
def answer(watermark, green, length=30, seed=0, on_topic=True):
    """`length` distinct counted words, of which `green` are green, and a few of the plain photo's, none green."""
    tokens = [
        token
        for token in random.Random(f"{watermark.key} {seed}").sample(range(len(WORDS)), 900)
        if token not in watermark.uncounted
    ]
    greens = watermark.green_among(tokens)
    chosen = [token for token in tokens if token in greens][:green] + [
        token for token in tokens if token not in greens
    ][: length - green]
    plain = sorted(watermark.uncounted - watermark.green_among(watermark.uncounted))[::8] if on_topic else []
    return " ".join(WORDS[token] for token in sorted(chosen + plain))


def answers(fingerprints, pattern, seed=0, **options):
    """For each letter of `pattern`: H a hit, m a miss, w a miss that leans green, - nothing."""
    return [
        "" if letter == "-" else answer(mark, {"H": 7, "w": 3, "m": 1}[letter], seed=seed, **options)
        for mark, letter in zip(fingerprints.detector().watermarks, pattern, strict=False)
    ]


class Scripted:
    def __init__(self, texts):
        self.texts = texts

    def answer(self, queries):
        for query in queries:
            yield Reply(query.index, self.texts[query.index] if query.index < len(self.texts) else None)


def add_triggers(fingerprints, count, green=7, uncounted=None, image=None, length=30):
    for index in range(len(fingerprints.triggers), len(fingerprints.triggers) + count):
        png, photo = image(index) if image else encode(picture(index)), sha256(b"photo %d" % index)
        key = fingerprints.key(index, photo)
        left_out = uncounted(key) if uncounted else random.Random(index).sample(range(len(WORDS)), 60)
        source_answer = answer(Watermark(key, 0.04, "words", frozenset(left_out)), green, length, seed="source")
        trigger = Trigger(
            index=index, photo=f"photo{index}.jpg", photo_digest=photo, image=sha256(png),
            prompt=f"Describe image {index}, in détail.", uncounted=sorted(left_out), plain_answer="A plain answer.",
            source_answer=source_answer, steps=1, flaw=None,
        )  # fmt: skip
        fingerprints.add(trigger, png)


def model_named(name):
    return Identity(kind="model", name=name, weights=sha256(name.encode()))


def calibrate_with(fingerprints, texts, name="org/control"):
    with patch("sif.verification.controls.check_stranger", return_value=None):  # it has no weights to compare
        return add_control(fingerprints, Suspect(model_named(name), Scripted(texts)), silent)


def fake_set(folder, count=16, control="m", base="none", **options):
    """A set whose control answers in the pattern `control`, its last letter repeated."""
    definition = word_tokenizer().to_str().encode()
    source = Identity(kind="model", name="org/source", weights=sha256(b"weights"))
    prompts = ["Describe this.", "What is this?"]
    making = Making(source=source, recipe="default", settings={}, seed=0, prompts=prompts, base=base)
    rule = Rule(gamma=0.04, counts="words", tokenizer=sha256(definition))
    fingerprints = FingerprintSet.create(folder, making, rule, definition, MASTER_KEY)
    add_triggers(fingerprints, count, **options)
    if control:
        calibrate_with(fingerprints, answers(fingerprints, control.ljust(count, control[-1]), seed="control"))
    return fingerprints


def run_with(fingerprints, texts, out, **options):
    """Verify from a pattern, or from a list of answers."""
    texts = answers(fingerprints, texts) if isinstance(texts, str) else texts
    sheet = out.with_name("answers.jsonl")
    sheet.write_text("\n".join(json.dumps({"id": at, "answer": text}) for at, text in enumerate(texts)))
    return sif.verify(fingerprints.folder, answers=sheet, out=out, **options)
