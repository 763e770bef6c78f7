"""For a model that cuts an image into tiles: run the vision tower on a few, and keep its output for the rest."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, cycle, islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, normalize
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only

from sif.local.modules import replaced
from sif.local.vlm import VLM, Inputs

THUMBNAIL = 8  # pixels on a side, at which tiles are compared with the photo


class Tiles:
    """What the vision tower last made of each tile of one image. Making one runs the tower on `plain`."""

    def __init__(self, vlm: VLM, plain: Inputs, photo: Tensor) -> None:
        self.count = 0  # stays 0 for a model that does not tile
        self.overview = 0  # the tile that shows the whole image
        self.output: Any = None

        def record(_: object, args: Any, kwargs: Any, output: Any) -> None:
            pixels = _pixels(args, kwargs)
            if pixels.ndim == 4 and len(pixels) > 1:
                self.count = len(pixels)
                self.output = _detached(output)  # a copy, since the model edits the original
                likeness = _thumbnails(pixels) @ _thumbnails(photo[None].to(pixels.device))[0]
                self.overview = int(likeness.argmax())

        with torch.no_grad(), vlm.tower.register_forward_hook(record, with_kwargs=True):
            vlm.logits(plain, vlm.pad([vlm.tokenize("a")])[0])
        self.details = cycle(tile for tile in torch.randperm(self.count).tolist() if tile != self.overview)

    def choose(self, count: int) -> list[int]:
        """The overview of the whole image, which has the most pixels to steer it by, and the others in turn."""
        return [self.overview, *islice(self.details, min(count, self.count) - 1)]

    def merged(self, chosen: list[int], fresh: Any) -> Any:
        """The output for all tiles: `fresh` for the chosen ones, and the last one for the rest."""

        def merge(old: Any, new: Any) -> Any:
            return old.index_copy(0, torch.tensor(chosen).to(old.device, non_blocking=True), new)

        output = _joined(merge, self.output, fresh)
        self.output = _detached(output)
        return output


@contextmanager
def few_tiles(vlm: VLM, images: Sequence[Tiles], count: int) -> Iterator[None]:
    """In this block a pass over these images computes `count` tiles of each; 0 stands for all."""
    run = vlm.tower.forward
    total = sum(image.count for image in images)

    def forward(*args: Any, **kwargs: Any) -> Any:
        is_tiled = all(image.count for image in images) and len(_pixels(args, kwargs)) == total
        if not (count and is_tiled):
            return run(*args, **kwargs)
        chosen = [image.choose(count) for image in images]
        firsts = accumulate((image.count for image in images), initial=0)
        rows = [first + tile for first, tiles in zip(firsts, chosen, strict=False) for tile in tiles]
        args, kwargs = _rows((args, kwargs), rows, total)
        fresh = run(*args, **kwargs)
        ends = accumulate(map(len, chosen))
        outputs = [
            image.merged(tiles, _rows(fresh, list(range(end - len(tiles), end)), len(rows)))
            for image, tiles, end in zip(images, chosen, ends, strict=True)
        ]
        return _joined(lambda *parts: torch.cat(parts), *outputs)

    with replaced(vlm.tower, "forward", forward):
        yield


def _detached(output: Any) -> Any:
    return _joined(Tensor.detach, output)


def _joined(join: Callable[..., Tensor], *outputs: Any) -> Any:
    """An output of the same form as these, with `join` of their tensors in each place."""
    return tree_map(lambda *parts: join(*parts) if isinstance(parts[0], Tensor) else parts[0], *outputs)


def _rows(values: Any, rows: list[int], total: int) -> Any:
    """These rows of each tensor that has one row for each of `total` tiles."""
    return tree_map_only(
        Tensor, lambda value: torch.stack([value[row] for row in rows]) if len(value) == total else value, values
    )


def _pixels(args: Any, kwargs: Any) -> Tensor:
    pixels: Tensor = kwargs.get("pixel_values", tree_flatten((args, kwargs))[0][0])
    return pixels


def _thumbnails(images: Tensor) -> Tensor:
    small = adaptive_avg_pool2d(images.float(), THUMBNAIL)
    return normalize((small - small.mean((2, 3), keepdim=True)).flatten(1))
