"""How a set's answers read beside the source's answers to the plain photos, by models that took no part in making."""

import math
from itertools import combinations
from statistics import mean

import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoTokenizer

from sif.commands.demo import ONE_TILE
from sif.inputs.photos import decode, resized
from sif.local.pixels import to_tensor
from sif.local.vlm import VLM
from sif.methods.sparse.naturalness import loops

MEANING = "sentence-transformers/all-MiniLM-L6-v2"
FLUENCY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def naturalness(source, fingerprints, photos, steered):
    """`steered` holds, for each trigger, its greedy answer and its sampled ones."""
    vlm = VLM.load(source, ONE_TILE)
    triggers = fingerprints.triggers
    images = [decode(fingerprints.image(trigger.index)) for trigger in triggers]
    photos = [resized(photo, image.size) for photo, image in zip(photos, images, strict=True)]
    inputs = vlm.encode([trigger.prompt for trigger in triggers], photos)
    sampled = vlm.decode(vlm.generate(inputs, 160, temperature=0.7, samples=3))
    plain = [[trigger.plain_answer, *sampled[3 * at : 3 * at + 3]] for at, trigger in enumerate(triggers)]

    embed = SentenceTransformer(MEANING).encode
    vectors = [[embed(row, normalize_embeddings=True) for row in rows] for rows in (plain, steered)]
    errors = [
        (to_tensor(photo) - to_tensor(image)).square().mean().item()
        for photo, image in zip(photos, images, strict=True)
    ]
    return {
        "loops": [sum(loops(vlm.tokenize(text)) for row in rows for text in row) for rows in (steered, plain)],
        "cosine": [
            mean(float(one @ usual[0]) for usual, row in zip(*vectors, strict=True) for one in row),
            mean(float(one @ other) for usual in vectors[0] for one, other in combinations(usual[1:], 2)),
        ],
        "perplexity": [perplexity([text for row in rows for text in row]) for rows in (steered, plain)],
        "least_psnr": 10 * math.log10(255**2 / max(errors)),
    }


@torch.no_grad()
def perplexity(texts):
    tokenizer = AutoTokenizer.from_pretrained(FLUENCY)
    model = AutoModelForCausalLM.from_pretrained(FLUENCY)
    rows = [row for row in tokenizer([text.strip() for text in texts]).input_ids if len(row) > 1]
    nats = sum(model(torch.tensor([row]), labels=torch.tensor([row])).loss.item() * (len(row) - 1) for row in rows)
    return math.exp(nats / sum(len(row) - 1 for row in rows))
