"""The arrays that `model.freeze` fixes, which need not travel or be stored round after round."""

import hashlib
import json

import numpy as np
import torch
from torch import nn

from fairfl_flower.models.transfer import head_names, use_stored_statistics
from fairfl_flower.trees import Weights

# An attribute, so that it follows the model into its copies.
_APART = "_fairfl_set_apart"


def frozen_tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    """Outside the head: parameters that do not train, and statistics that are only read."""
    heads, found = tuple(f"{name}." for name in head_names(model)), {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        owner = model.get_submodule(name.rpartition(".")[0])
        is_read = use_stored_statistics in owner._forward_pre_hooks.values()
        if not name.startswith(heads) and (
            not tensor.requires_grad if isinstance(tensor, nn.Parameter) else is_read
        ):
            found[name] = tensor
    return found


def set_apart(model: nn.Module, frozen: Weights) -> None:
    """Loads them. From then on, `get_weights` and `set_weights` pass them over."""
    if frozen:
        if unknown := frozen.keys() - frozen_tensors(model).keys():
            raise ValueError(f"'{min(unknown)}' is not among the model's frozen arrays")
        model.load_state_dict({name: torch.from_numpy(array) for name, array in frozen.items()}, strict=False)
        vars(model)[_APART] = frozenset(frozen)


def names_apart(model: nn.Module) -> frozenset[str]:
    return vars(model).get(_APART, frozenset())


def digest_of(frozen: Weights) -> str:
    names = sorted(frozen)
    digest = hashlib.sha256(json.dumps([[n, frozen[n].dtype.str, frozen[n].shape] for n in names]).encode())
    for name in names:
        digest.update(np.ascontiguousarray(frozen[name]).data)
    return digest.hexdigest()
