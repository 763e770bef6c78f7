"""The settings of the two recipes whose triggers carry a watermark. Image sizes are in grey levels, of 255."""

from typing import ClassVar, Literal

from pydantic import Field

from sif.settings import Settings


class WatermarkRecipe(Settings):
    name: ClassVar[str]
    counts: ClassVar[Literal["tokens", "words"]]
    usual_answers: ClassVar[int]  # sampled answers to the plain photo, whose words do not count
    gamma: float = Field(gt=0, lt=1, description="share of tokens that are green")
    steps: int = Field(ge=1, description="gradient steps")
    budget: int = Field(16, ge=1, le=255, description="largest change to a pixel")
    min_tokens: int = Field(ge=0, le=2048, description="shortest answer to the plain photo that is worth a trigger")
    rho: float = Field(ge=0, description="joint norm of the RFO perturbation; 0 turns RFO off")


class PaperRecipe(WatermarkRecipe):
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
    name = "default"
    counts = "words"
    usual_answers = 3
    gamma: float = Field(0.04, gt=0, lt=1)
    steps: int = Field(192, ge=1)
    min_tokens: int = Field(60, ge=0, le=2048)
    rho: float = Field(0, ge=0)
    extra_rounds: int = Field(2, ge=0, description="short ones, for a trigger with no natural hit yet")
    min_psnr: float = Field(30, ge=0, description="of the trigger against its photo, in dB")
    rate: float = Field(3, gt=0, description="root mean square of the first step")
    coarseness: int = Field(2, ge=1, description="pixels to a cell of the perturbation, each way")
    words: int = Field(10, ge=1, description="green words pursued at a time")
    shortlist: int = Field(32, ge=1, description="they are chosen from this many that suit the plain photo")
    opening: int = Field(12, ge=0, description="tokens kept from the plain answer, which name the subject")
    answer_tokens: int = Field(72, ge=2, le=2048, description="length of the answers that are trained on")
    answers: int = Field(1, ge=1, description="trained on in each step, for one pass of the vision tower")
    drafts: int = Field(4, ge=1, description="sampled for each answer that is trained on; the greenest is kept")
    resample_every: int = Field(8, ge=1, description="steps between fresh answers")
    sample_bias: float = Field(2, ge=0, description="toward unused pursued words, in those answers")
    faithful_weight: float = Field(1.5, ge=0, description="of staying with what the model says of the plain photo")
    follow_weight: float = Field(1, ge=0, description="of the cross-entropy to the sampled answer")
    once_weight: float = Field(1, ge=0, description="against saying a pursued word, or any three tokens, twice")
    subject_weight: float = Field(0.4, ge=0, description="of the cross-entropy to the word that names the subject")
    length_weight: float = Field(0.15, ge=0, description="against ending the answer early")
    vision_noise: float = Field(0.095, ge=0, description="on vision weights, relative to each matrix's spread")
    text_noise: float = Field(0.06, ge=0, description="likewise on the language model")
    tiles: int = Field(2, ge=0, description="of a tiled image that a step computes; 0 for all")
    upload_share: float = Field(0.75, ge=0, le=1, description="of steps that see a JPEG, a resize or both")
    crop_share: float = Field(0, ge=0, le=1, description="of steps that see a crop")
    crop: float = Field(0.02, ge=0, lt=0.5, description="most that a crop takes from each edge")
