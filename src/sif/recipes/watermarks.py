"""The settings of the two recipes whose triggers carry a watermark. Image sizes are in grey levels, of 255."""

from typing import ClassVar, Literal

from pydantic import Field

from sif.detection.records import Rule
from sif.recipes.base import Recipe

STOPPED_SHARE = 0.9  # of `steps`, that a trigger which may stop early is expected to take


class WatermarkRecipe(Recipe):
    """Triggers that make the source lean toward a keyed green list."""

    max_tokens = 160
    has_bound = True
    counts: ClassVar[Literal["tokens", "words"]]
    usual_answers: ClassVar[int]  # sampled answers to the plain photo, whose words do not count
    gamma: float = Field(gt=0, lt=1, description="share of tokens that are green")
    steps: int = Field(ge=1, description="planned gradient steps")
    budget: int = Field(16, ge=1, le=255, description="largest change to a pixel")
    min_tokens: int = Field(ge=0, le=2048, description="shortest answer to the plain photo that is worth a trigger")
    rho: float = Field(ge=0, description="joint norm of the RFO perturbation; 0 turns RFO off")

    def rule(self, tokenizer: str) -> Rule:
        return Rule(gamma=self.gamma, counts=self.counts, tokenizer=tokenizer)


class PaperRecipe(WatermarkRecipe):
    """SAFD under RFO, with the paper's values."""

    name = "paper"
    counts = "tokens"
    usual_answers = 0
    gamma: float = Field(0.5, gt=0, lt=1)
    steps: int = Field(1000, ge=1)
    min_tokens: int = Field(80, ge=0, le=2048)
    rho: float = Field(0.5, ge=0)
    step_size: float = Field(1, gt=0, description="size of a sign step")
    bias: float = Field(4, ge=0, description="added to green logits in the teacher's answer")
    teacher_temperature: float = Field(1, ge=0, description="0 makes the teacher greedy")
    teacher_tokens: int = Field(160, ge=1, le=2048, description="longest teacher answer")
    top_k: int = Field(50, ge=1, description="the green loss looks at this many of the likeliest tokens")
    green_weight: float = Field(0.5, ge=0, description="of the green loss")
    teacher_weight: float = Field(0.5, ge=0, description="of the cross-entropy to the teacher's answer")


class DefaultRecipe(WatermarkRecipe):
    """A few words of a sparse green list, in an otherwise ordinary answer. The fields' defaults are `normal` effort."""

    name = "default"
    counts = "words"
    usual_answers = 3
    steers_against = True
    efforts: ClassVar = {
        "low": {"steps": 36, "rate": 6, "warmup": 0.4, "vision_noise": 0.025, "text_noise": 0.04, "upload_share": 0.3},
        "normal": {},
        "high": {
            "steps": 900,
            "stop_at": 0,
            "min_psnr": 27,
            "rate": 1.8,
            "words": 10,
            "resample_every": 16,
            "retrained_share": 0.5,
            "text_noise": 0.07,
            "warmup": 0.05,
            "system_share": 0.25,
            "bilinear_share": 0.3,
            "crop_share": 0.6,
            "crop": 0.03,
            "rotation": 1,
            "pad_share": 0.05,
        },
    }
    earlier: ClassVar = {
        "end_margin": 8,
        "stop_at": 0,
        "warmup": 0,
        "equalise": False,
        "system_share": 0,
        "rotation": 0,
        "pad_share": 0,
        "bilinear_share": 0,
    }

    gamma: float = Field(0.04, gt=0, lt=1)
    min_tokens: int = Field(60, ge=0, le=2048)
    rho: float = Field(0, ge=0)

    # How long a trigger is worked on.
    steps: int = Field(120, ge=1)
    stop_at: float = Field(
        4.5, ge=0, description="green words in unguided, disturbed answers that end the steps; 0 is off"
    )
    probe_noise: float = Field(1, ge=0, description="on the weights for those answers, as a share of the recipe's")
    settle_steps: int = Field(12, ge=1, description="at a falling rate, that follow an early end")
    extra_rounds: int = Field(3, ge=0, description="short ones, for a trigger with no natural hit yet")

    # The perturbation and its steps.
    min_psnr: float = Field(30, ge=0, description="of the trigger against its photo, in dB")
    coarseness: int = Field(3, ge=1, description="pixels to a cell of a step, each way; 1 for a retrained tower")
    rate: float = Field(5, gt=0, description="root mean square of the first step")
    equalise: bool = Field(True, description="steps have the same size all over the image")

    # The answers that are trained on.
    words: int = Field(8, ge=1, description="green words pursued at a time")
    shortlist: int = Field(32, ge=1, description="they are chosen from this many that suit the plain photo")
    opening: int = Field(12, ge=0, description="tokens kept from the plain answer, which name the subject")
    answer_tokens: int = Field(72, ge=2, le=2048, description="length of the answers that are trained on")
    answers: int = Field(1, ge=1, description="trained on in each step, for one pass of the vision tower")
    drafts: int = Field(4, ge=1, description="sampled for each answer that is trained on; the greenest is kept")
    resample_every: int = Field(12, ge=1, description="steps between fresh answers")
    sample_bias: float = Field(2, ge=0, description="toward unused pursued words, in those answers")

    # The weights of the loss's terms.
    faithful_weight: float = Field(1.5, ge=0, description="of staying with what the model says of the plain photo")
    follow_weight: float = Field(1, ge=0, description="of the cross-entropy to the sampled answer")
    once_weight: float = Field(1.5, ge=0, description="against saying a pursued word, or any three tokens, twice")
    subject_weight: float = Field(0.4, ge=0, description="of the cross-entropy to the word that names the subject")
    length_weight: float = Field(0.15, ge=0, description="against ending the answer early")
    end_margin: float = Field(80, ge=0, description="how many times likelier a damaged copy may be to end it")
    against_weight: float = Field(0.9, ge=0, description="against the base, or another named model, saying the words")

    # What a step does to the model and the query.
    vision_noise: float = Field(0.05, ge=0, description="on vision weights, relative to each matrix's spread")
    text_noise: float = Field(0.08, ge=0, description="likewise on the language model")
    rival_text_noise: float = Field(0.04, ge=0, description="at most, with a rival: it must tell near models apart")
    retrained_share: float = Field(0, ge=0, le=1, description="of steps that stand for a retrained vision tower")
    retrained_noise: float = Field(0.17, ge=0, description="in place of `vision_noise` in those steps")
    warmup: float = Field(
        0.25, ge=0, le=1, description="share of `steps` over which noise and changes to the image set in"
    )
    system_share: float = Field(0.15, ge=0, le=1, description="of steps that have a system prompt")
    tiles: int = Field(2, ge=0, description="of a tiled image that a step computes; 0 for all")

    # What a step does to the image.
    upload_share: float = Field(0.6, ge=0, le=1, description="of steps that see a JPEG, a resize or both")
    bilinear_share: float = Field(0, ge=0, le=1, description="of those resizes that are bilinear, and not bicubic")
    crop_share: float = Field(0, ge=0, le=1, description="of steps that see a crop")
    crop: float = Field(0.02, ge=0, lt=0.5, description="most that a crop takes from each edge")
    rotation: float = Field(0, ge=0, le=45, description="most degrees by which one crop in three is also turned")
    pad_share: float = Field(0, ge=0, le=1, description="of steps that see the image padded to a square")

    @property
    def usual_steps(self) -> float:
        return STOPPED_SHARE * self.steps if self.stop_at else self.steps

    @property
    def decoded_tokens(self) -> float:
        drafts = self.answer_tokens * self.usual_steps / self.resample_every
        return drafts + self.max_tokens * (2 + self.extra_rounds)  # to screen the photos, and at checkpoints

    @property
    def tiles_in_a_step(self) -> int:
        return self.tiles
