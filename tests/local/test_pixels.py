import pytest
import torch
from support.published import SETTINGS, published_processor

from sif.local.chat import ChatTemplate
from sif.local.pixels import trigger_size
from sif.local.processors import image_settings

QWEN = {"size": {"shortest_edge": 3136, "longest_edge": 12845056}, "patch_size": 14, "merge_size": 2}
CROP = {"do_center_crop": True, "crop_size": {"height": 336, "width": 336}, "size": {"shortest_edge": 336}}


@pytest.mark.parametrize(
    ("settings", "photo", "size"),
    [
        ({"size": {"shortest_edge": 336}}, (4000, 3000), (448, 336)),
        (CROP, (4000, 3000), (336, 336)),
        (CROP | {"image_grid_pinpoints": [[336, 672]]}, (4000, 3000), (448, 336)),
        ({"size": {"height": 896, "width": 896}}, (300, 400), (896, 896)),
        ({"size": {"longest_edge": 2048}, "max_image_size": {"longest_edge": 512}}, (4000, 3000), (512, 384)),
        (QWEN, (4, 3), (504, 364)),
        (QWEN | {"min_pixels": 800 * 800}, (1, 1), (840, 784)),
        ({"size": {"longest_edge": 1540}, "patch_size": 14, "spatial_merge_size": 2}, (3, 4), (364, 504)),
        ({"max_soft_tokens": 280, "patch_size": 16, "pooling_kernel_size": 3}, (4, 3), (912, 672)),
        ({"size": {"longest_edge": 512}}, (8000, 1000), (1024, 128)),
        ({"size": {"longest_edge": 512}}, (1, 9000), (128, 2048)),
    ],
)
def test_trigger_sizes(settings, photo, size):
    assert trigger_size(photo, settings) == size


def published_inputs(family):
    """What the family's real processor makes of noise at the size of a 12-megapixel photo's trigger."""
    _, processor = published_processor(family)
    size = trigger_size((4000, 3000), image_settings(processor, {}))
    noise = torch.randint(256, (3, size[1], size[0]), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    text = ChatTemplate(processor).prompt("", image=True)
    inputs = processor(text=[text], images=[[noise]], do_rescale=False, do_normalize=False, return_tensors="pt")
    return inputs, noise


@pytest.mark.parametrize("family", sorted(SETTINGS.keys() - {"smolvlm", "llava_next"}))  # those two always tile
def test_a_real_processor_takes_the_trigger_of_a_large_photo_unchanged_and_cheaply(family):
    inputs, noise = published_inputs(family)
    seen = inputs["pixel_values"].flatten().long().bincount(minlength=256)[1:]  # padding is black
    given = noise.flatten().bincount(minlength=256)[1:]
    assert torch.equal(seen, given) or torch.equal(seen, 2 * given)  # a model of videos sees two equal frames
    assert inputs["input_ids"].shape[1] < 640
