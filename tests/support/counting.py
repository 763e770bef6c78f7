"""Counts of what a step asks of a GPU. They are the same on any machine, so they need none."""

import sys
from collections import Counter

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

# Each makes the host wait for a value that is on the device.
READS = {"item", "tolist", "numpy", "cpu", "nonzero", "equal", "__bool__", "__int__", "__float__", "__index__"}


class Operations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not operation.is_view
        return operation(*args, **(kwargs or {}))


class RoundTrips(TorchFunctionMode):
    """By who asks. The processor's reads of its own small tensors are on the host already, and are left out."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        masked = name == "__getitem__" and getattr(args[1], "dtype", None) == torch.bool
        if name in READS or masked:
            callers, frame = [], sys._getframe(1)
            while frame:
                callers.append((frame.f_globals.get("__name__", "").partition(".")[0], frame.f_code.co_name))
                frame = frame.f_back
            if ("sif", "_process") not in callers:
                self.counts[
                    next(package for package, _ in callers if package in ("sif", "transformers", "paper_loop"))
                ] += 1
        return function(*args, **(kwargs or {}))


def counted(job):
    with Operations() as operations, RoundTrips() as trips:
        job()
    return operations.count, trips.counts
