"""What an export needs to know of a model that peft has given an adapter, such as LoRA."""

import json
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from dflc_node.aggregation.structure import Adapter


def adapter_of(model: nn.Module, tensors: Mapping[str, torch.Tensor]) -> Adapter | None:
    """`tensors` are those that are agreed. None unless the model has one adapter, and it is."""
    if (peft := sys.modules.get("peft")) is None:
        return None
    owner: Any = next((part for part in model.modules() if hasattr(part, "peft_config")), None)
    if owner is None or len(owner.peft_config) != 1:
        return None
    ((name, config),) = owner.peft_config.items()
    saved = peft.get_peft_model_state_dict(owner, adapter_name=name, save_embedding_layers=False)
    ours = {tensor.data_ptr(): name for name, tensor in reversed(list(tensors.items()))}
    if not all(tensor.data_ptr() in ours for tensor in saved.values()):
        return None
    # transformers' own `add_adapter` leaves out the prefix that peft's files have.
    prefix = "" if any(key.startswith("base_model.") for key in saved) else "base_model.model."
    prefix *= not config.is_prompt_learning
    names = {ours[tensor.data_ptr()]: prefix + key for key, tensor in saved.items()}
    settings = config.to_dict() | {"inference_mode": True}
    return Adapter(json.dumps(settings, indent=2, sort_keys=True, default=sorted), names)
