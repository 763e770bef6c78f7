"""A published PEFT adapter, loaded on its base."""

import warnings
from typing import Any

from peft import PeftConfig, PeftModel

from sif.errors import InputError
from sif.local.failures import loading
from sif.local.hub import ModelFiles

MERGE_IT = "merge it into its base with the tool that trained it, and name the merged folder"


def with_adapter(model: Any, adapter: ModelFiles) -> Any:
    """The base with the adapter merged in. On quantised weights it stays apart, since merging would round it away."""
    with loading(adapter.name, MERGE_IT), warnings.catch_warnings(action="ignore"):
        config = PeftConfig.from_pretrained(str(adapter.folder))
        adapted = PeftModel(model, config)
        report = adapted.load_adapter(str(adapter.folder), "default", torch_device="cpu")
        if unplaced := [*report.unexpected_keys, *report.missing_keys]:  # the base alone would be asked
            raise InputError(f"The adapter {adapter.name} does not fit its base, at {unplaced[0]}: {MERGE_IT}.")
        return adapted.get_base_model() if getattr(model, "is_quantized", False) else adapted.merge_and_unload()
