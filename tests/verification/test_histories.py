"""What must hold after any history of making, growing, calibrating, sealing, verifying, killing and resuming."""

import random
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from support.fakes import add_triggers, answer, fake_set

import sif
from sif.detection.verdict import ALPHA
from sif.store.runs import Run
from sif.store.sets import FingerprintSet

# Each model's chance of a hit on the first twelve triggers and on the rest, and the length of its answers.
MODELS = {
    "stranger": (0, 0, 30),
    "steered": (0.2, 0.2, 30),
    "early": (1, 0, 30),
    "late": (0, 1, 30),
    "terse": (1, 1, 7),
    "copy": (1, 1, 30),
    "weak copy": (0.8, 0.8, 30),
}
NAMES = st.sampled_from(list(MODELS))
SOMEWHERE = st.none() | st.integers(0, 20)


class KilledError(Exception):
    pass


class History(RuleBasedStateMachine):
    @initialize(count=st.sampled_from([4, 10, 16]), control=st.sampled_from(["m", "m", None]))
    def make(self, count, control):
        self.folder = Path(tempfile.mkdtemp())
        self.set = fake_set(self.folder / "set", count, control)
        self.watermarks = self.set.detector().watermarks
        self.at_seal = None  # the detector, when the set was last sealed

    def teardown(self):
        shutil.rmtree(self.folder)

    def says(self, name, index):
        early, late, length = MODELS[name]
        hits = random.Random(f"{name} {index}").random() < (early if index < 12 else late)
        return answer(self.watermarks[index], 7 if hits else 1, length, seed=name)

    def model(self, name, killed_at=None, gap=None):
        def respond(query):
            if query.index == killed_at:
                raise KilledError
            return None if query.index == gap else self.says(name, query.index)

        return respond

    @rule(count=st.sampled_from([1, 8, 40]))
    @precondition(lambda self: len(self.watermarks) < 60)
    def grow(self, count):
        add_triggers(self.set, count)
        self.watermarks = self.set.detector().watermarks

    @rule(name=NAMES, killed_at=SOMEWHERE, gap=SOMEWHERE)
    def calibrate(self, name, killed_at, gap):
        with suppress(KilledError, sif.InputError):
            sif.calibrate(self.set.folder, self.model(name, killed_at, gap), model=name)

    @rule(name=NAMES)
    def retire(self, name):
        with suppress(sif.InputError):
            sif.retire(self.set.folder, name, reason="It is a copy.")

    @rule()
    def seal(self):
        with suppress(sif.InputError):
            sif.seal(self.set.folder)
            self.at_seal = FingerprintSet.open(self.set.folder).detector()

    @rule(name=NAMES, killed_at=SOMEWHERE, ask_all=st.booleans())
    def verify(self, name, killed_at, ask_all):
        with suppress(KilledError):
            verdict = sif.verify(self.set.folder, self.model(name, killed_at), model=name, all=ask_all)
            own = [self.says(name, index) for index in range(verdict.queries)]
            assert [trigger.answer for trigger in verdict.triggers] == own
            self.check_holds_only_what_it_opens(Path(verdict.run), verdict.queries)
            audit = sif.audit(verdict.run)
            assert (audit.verdict, audit.problems) == (verdict.verdict, [])
            assert verdict.verdict != "derived" or name not in {each.who.model for each in self.set.controls()}

    def check_holds_only_what_it_opens(self, run, opened):
        stored = b"".join(path.read_bytes() for path in run.rglob("*") if path.is_file())
        for trigger in self.set.detector().evidence.triggers[opened:]:
            secrets = [trigger.key, trigger.image, trigger.prompt, trigger.source_answer]
            assert not any(secret.encode() in stored for secret in secrets)
            assert self.set.image(trigger.index) not in stored
        assert max(Run.open(run).transcript.answers) < opened

    @rule()
    def no_control_is_derived_even_unnamed(self):
        detector = self.set.detector()
        for scores in detector.control_scores:
            assert detector.decide(scores, ALPHA).verdict != "derived"

    @rule(name=NAMES)
    @precondition(lambda self: self.at_seal)
    def no_addition_has_strengthened_a_verdict(self, name):
        texts = [self.says(name, index) for index in range(len(self.watermarks))]
        then, now = (
            detector.decide(detector.score(texts[: len(detector.watermarks)]), ALPHA)
            for detector in (self.at_seal, self.set.detector())
        )
        assert now.verdict != "derived" or (then.verdict == "derived" and now.p_bound >= then.p_bound)


TestHistories = History.TestCase
TestHistories.settings = settings(max_examples=25, stateful_step_count=14)
