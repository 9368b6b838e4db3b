"""Starting from weights that were learned elsewhere."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from fairfl_flower.errors import UserError

State = dict[str, torch.Tensor]


def load_file(model: nn.Module, path: Path, model_name: str) -> None:
    """Every tensor of the backbone must fit. A head of another size is left as it is."""
    own, given = model.state_dict(), _read(path)
    if not own.keys() & given.keys():
        # Saved from DataParallel or torch.compile.
        given = {name.removeprefix("module.").removeprefix("_orig_mod."): t for name, t in given.items()}
    head = f"{_head_name(model)}."
    head_names = [name for name in own if name.startswith(head)]
    if any(name not in given or given[name].shape != own[name].shape for name in head_names):
        given |= {name: own[name] for name in head_names}
    # Older files lack BatchNorm's counter.
    given = {name: own[name] for name in own if name.endswith("num_batches_tracked")} | given
    if any(isinstance(layer, nn.GroupNorm) for layer in model.modules()):
        # Where it stands in for BatchNorm, it takes the scale and shift alone.
        stored = ("running_mean", "running_var", "num_batches_tracked")
        given = {name: tensor for name, tensor in given.items() if name in own or not name.endswith(stored)}
    first = next(iter(own), "")
    if first in given and own[first].ndim == 4 and own[first].shape[1] == 1 and given[first].ndim == 4:
        # Colour filters, summed, respond to a grey image as they would to its copy in every channel.
        given[first] = given[first].sum(1, keepdim=True)
    if misfits := _misfits(own, given):
        more = f"; and {len(misfits) - 3} more" if len(misfits) > 3 else ""
        raise UserError(
            f"model.weights: {path} does not fit {model_name}: {'; '.join(misfits[:3])}{more}. "
            "Use the model and image size that it was saved from."
        )
    model.load_state_dict(given)


def freeze_backbone(model: nn.Module) -> None:
    head = model.get_submodule(_head_name(model))
    model.requires_grad_(False)
    head.requires_grad_(True)
    for module in set(model.modules()) - set(head.modules()):
        if getattr(module, "track_running_stats", False):
            # A hook outlasts `model.train()`, and follows the layer into copies of the model.
            module.register_forward_pre_hook(use_stored_statistics)


def use_stored_statistics(module: nn.Module, inputs: object) -> None:
    module.eval()


def _head_name(model: nn.Module) -> str:
    """The layer that timm's `get_classifier` names, or else the last one that has parameters."""
    if hasattr(model, "get_classifier"):
        classifier = model.get_classifier()  # type: ignore[operator]
        for name, module in model.named_modules():
            if module is classifier:
                return name
    owners = [name.rpartition(".")[0] for name, _ in model.named_parameters()]
    return owners[-1] if owners else ""


def _read(path: Path) -> State:
    if not path.is_file():
        raise UserError(f"model.weights: there is no file {path}.")
    state: object
    try:
        if path.suffix.lower() == ".safetensors":
            state = safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        # PyTorch's own message advises a load that would run the file's code.
        cause = error.strerror if isinstance(error, PermissionError) else "damaged, or not plain tensors"
        raise UserError(
            f"model.weights: cannot read {path} ({cause}). Give a .safetensors file, or one written by "
            "torch.save(model.state_dict(), path)."
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping) or not all(isinstance(t, torch.Tensor) for t in state.values()):
        raise UserError(f"model.weights: {path} is not a state dict. Save model.state_dict() instead.")
    return {str(name): tensor for name, tensor in state.items()}


def _misfits(own: State, given: State) -> list[str]:
    return [
        *(
            f"{name} is {tuple(given[name].shape)} there and {tuple(own[name].shape)} here"
            for name in own
            if name in given and given[name].shape != own[name].shape
        ),
        *(f"it lacks {name}" for name in own if name not in given),
        *(f"the model has no {name}" for name in given if name not in own),
    ]
