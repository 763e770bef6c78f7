import json

import pytest
from support.tiny import edit_json

from sif.local.processors import overrides_for

AREA = {"size": {"shortest_edge": 256, "longest_edge": 784}}


@pytest.mark.parametrize(
    ("other", "expected"), [("qwen3_vl", AREA), ("llava", {}), ("gemma3", {}), ("smolvlm", {}), ("mistral3", {})]
)
def test_another_model_gets_only_overrides_of_its_own_kind(tiny, other, expected):
    assert overrides_for(tiny(other), tiny("qwen2_5_vl"), AREA) == expected


def test_a_tower_of_another_size_is_another_kind(tiny, copy):
    overrides = {"size": {"shortest_edge": 40}}
    path = copy() / "processor_config.json"
    assert overrides_for(str(path.parent), tiny(), overrides) == overrides
    images = json.loads(path.read_text())["image_processor"]
    edit_json(path, image_processor=images | {"crop_size": {"height": 64, "width": 64}})
    assert overrides_for(str(path.parent), tiny(), overrides) == {}
