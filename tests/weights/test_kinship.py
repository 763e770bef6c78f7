import pytest
from support.tiny import FAMILIES
from support.weights import part, random_weights, save, tuned
from transformers import AutoModelForImageTextToText

from sif.weights.checkpoints import open_checkpoint
from sif.weights.kinship import Kinship, kinship
from sif.weights.parts import part_of


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_is_its_own_relative_and_no_other_seeds(tiny, family):
    assert kinship(tiny(family), tiny(family)) == Kinship(is_relative=True, encoder_similarity=pytest.approx(1))
    assert kinship(tiny(family), tiny(family, 1)) == Kinship(is_relative=False, encoder_similarity=None)


@pytest.mark.parametrize("family", FAMILIES)
def test_parts_are_those_of_transformers(tiny, family):
    model = AutoModelForImageTextToText.from_pretrained(tiny(family))
    language = {*model.get_decoder().parameters(), *model.get_output_embeddings().parameters()}
    tower = model.get_encoder(modality="image")
    vision = {weight for name, weight in tower.named_parameters() if "merger" not in name}
    expected = {"vision": vision, "language": language, "connector": set(model.parameters()) - vision - language}
    tensors = open_checkpoint(tiny(family)).tensors
    for name, weights in expected.items():
        found = sum(tensor.size for tensor in tensors if part_of(tensor.name) == name)
        assert found == sum(weight.numel() for weight in weights)


def test_a_control_may_share_the_encoder_or_be_the_bases_relative(tmp_path):
    base = random_weights(0)
    models = {
        "base": base,
        "source": tuned(base, 1) | part(random_weights(2), "connector"),
        "sibling": tuned(base, 2),
        "stranger": random_weights(1) | part(base, "vision"),
    }
    names = {name: str(save(weights, tmp_path / name)) for name, weights in models.items()}
    stranger = kinship(names["source"], names["stranger"], names["base"])
    assert stranger.shares_encoder and not stranger.is_relative
    assert kinship(names["source"], names["sibling"], names["base"]).is_relative
    assert not kinship(names["source"], names["sibling"]).is_relative
