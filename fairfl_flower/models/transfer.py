"""Starting from weights that were learned elsewhere."""

from collections.abc import Container, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from fairfl_flower.errors import UserError
from fairfl_flower.models import hub
from fairfl_flower.models.hub import State


def load_file(model: nn.Module, path: Path, model_name: str, shape: tuple[int, ...]) -> None:
    """Every tensor of the backbone must fit. A head of another size is left as it is."""
    own = model.state_dict()
    stored = read_file(path, own)
    given = _fitted(stored, model)
    if _misfits(own, given) and model_name.startswith(hub.PREFIX):
        given = _fitted(hub.adapted(stored, model_name.removeprefix(hub.PREFIX), shape), model)
    if misfits := _misfits(own, given):
        more = f"; and {len(misfits) - 3} more" if len(misfits) > 3 else ""
        raise UserError(
            f"model.weights: {path} does not fit {model_name}: {'; '.join(misfits[:3])}{more}. "
            "Use the model and image size that it was saved from, or for new columns model.continue_from."
        )
    model.load_state_dict(given)


def freeze_backbone(model: nn.Module) -> None:
    heads = nn.ModuleList(map(model.get_submodule, head_names(model)))
    model.requires_grad_(False)
    heads.requires_grad_(True)
    for module in set(model.modules()) - set(heads.modules()):
        if getattr(module, "track_running_stats", False):
            # A hook outlasts `model.train()`, and follows the layer into copies of the model.
            module.register_forward_pre_hook(use_stored_statistics)


def start_head_at_rest(model: nn.Module) -> None:
    """Every finding starts as rare. A random head would add noise to the ranking that few steps undo."""
    for head in map(model.get_submodule, head_names(model)):
        if isinstance(head, nn.Linear) and head.bias is not None:
            nn.init.zeros_(head.weight)
            nn.init.constant_(head.bias, -2.5)


def use_stored_statistics(module: nn.Module, inputs: object) -> None:
    module.eval()


def _fitted(given: State, model: nn.Module) -> State:
    own = model.state_dict()
    heads = tuple(f"{name}." for name in head_names(model))
    in_head = [name for name in own if name.startswith(heads)]
    # Older files lack BatchNorm's counter.
    given = {name: own[name] for name in own if name.endswith("num_batches_tracked")} | given
    if norms := [name for name, layer in model.named_modules() if isinstance(layer, nn.GroupNorm)]:
        # Where it stands in for BatchNorm, it takes the scale and shift alone. In timm's models it lies one
        # level down, beside the activation.
        stored = ("running_mean", "running_var", "num_batches_tracked")
        moved = {
            f"{name[:-2]}.{part}": f"{name}.{part}"
            for name in norms
            if name.endswith(".0")
            for part in ("weight", "bias")
        }
        given = {
            name if name in own else moved.get(name, name): tensor
            for name, tensor in given.items()
            if name in own or not name.endswith(stored)
        }
    if any(name not in given or given[name].shape != own[name].shape for name in in_head):
        given |= {name: own[name] for name in in_head}
    first = next(iter(own), "")
    if first in given and own[first].ndim == 4 and own[first].shape[1] == 1 and given[first].ndim == 4:
        # Colour filters, summed, respond to a grey image as they would to its copy in every channel.
        given[first] = given[first].sum(1, keepdim=True)
    return given


def head_names(model: nn.Module) -> list[str]:
    """The layers that timm's `get_classifier` names, or else the last one that has parameters."""
    if hasattr(model, "get_classifier"):
        found = model.get_classifier()  # type: ignore[operator]
        # A distilled model has two.
        heads = found if isinstance(found, tuple) else (found,)
        if names := [name for name, module in model.named_modules() if any(module is head for head in heads)]:
            return names
    owners = [name.rpartition(".")[0] for name, _ in model.named_parameters()]
    return owners[-1:] or [""]


def read_file(path: Path, own: Container[str] = ()) -> State:
    """Without the prefix that DataParallel or torch.compile adds, unless the model's `own` names have it."""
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
    if any(name in own for name in state):
        return {str(name): tensor for name, tensor in state.items()}
    return {str(name).removeprefix("module.").removeprefix("_orig_mod."): t for name, t in state.items()}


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
