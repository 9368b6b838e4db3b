"""The networks, and their weights as named arrays."""

import torch
from torch import nn

from fairfl_flower import plugins
from fairfl_flower.config.model import ModelSettings
from fairfl_flower.config.targets import FINDINGS, LABEL, MASKS
from fairfl_flower.errors import UserError
from fairfl_flower.models import hub, normalisation, resnet, segmenter, transfer, unet
from fairfl_flower.models.frozen import names_apart
from fairfl_flower.randomness import keyed_seed
from fairfl_flower.trees import Weights

# A builder takes one example's shape and the number of classes, and returns a module that gives logits.
BUILT_IN = {
    "linear": "fairfl_flower.models.small:linear",
    "mlp": "fairfl_flower.models.small:mlp",
    "lenet5": "fairfl_flower.models.small:lenet5",
    "cnn": "fairfl_flower.models.small:cnn",
    "resnet8": "fairfl_flower.models.resnet:resnet8",
    "resnet18": "fairfl_flower.models.resnet:resnet18",
    "resnet34": "fairfl_flower.models.resnet:resnet34",
    "resnet8-1d": "fairfl_flower.models.resnet:resnet8_1d",
    "resnet18-1d": "fairfl_flower.models.resnet:resnet18_1d",
    "unet": "fairfl_flower.models.unet:unet",
    "xgboost": "fairfl_flower.models.trees:xgboost",
}
# For masks these get a decoder, as timm's do.
ENCODERS = ("resnet8", *resnet.BLOCKS)


def build_model(
    settings: ModelSettings,
    shape: tuple[int, ...],
    classes: int,
    seed: int,
    *,
    starting: bool = False,
    task: str = LABEL,
) -> nn.Module:
    """The network, initialised by the seed alone.

    Only the `starting` model reads pretrained weights: a site is about to load those that it was sent.
    """
    if starting:
        check_settings(settings)
    # A continued run's weights are the earlier run's.
    starting = starting and not settings.continue_from
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(keyed_seed(seed, "model"))
        if task == MASKS and settings.name == "unet":
            model = unet.unet(shape, classes, draws_masks=True)
        else:
            model = _network(settings, shape, classes, download=starting and settings.pretrained)
    if not isinstance(model, nn.Module):
        raise UserError(f"model.name: '{settings.name}' returned {type(model).__name__}, not a torch module.")
    if settings.batch_norm == "group":
        normalisation.to_group_norm(model)
    file = settings.weights if starting else None
    if task == MASKS and settings.name != "unet" and ":" not in settings.name:
        if not (settings.name in ENCODERS or settings.name.startswith(hub.PREFIX)):
            raise UserError(
                f"model.name: {settings.name} cannot draw masks. "
                f"Use unet, {', '.join(ENCODERS)} or timm/<name>."
            )
        # A classifier's file starts the encoder alone.
        if file and not any(name.startswith(segmenter.ENCODER) for name in transfer.read_file(file)):
            transfer.load_file(model, file, settings.name, shape)
            file = None
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(keyed_seed(seed, "decoder"))
            model = segmenter.Segmenter(model, settings.name, shape, classes, settings.decoder == "light")
    elif settings.decoder == "light":
        raise UserError(
            f"model.decoder is for masks drawn on {', '.join(ENCODERS)} or timm/<name>. Remove it."
        )
    if file:
        transfer.load_file(model, file, settings.name, shape)
    if settings.freeze:
        transfer.freeze_backbone(model)
        if task == FINDINGS and settings.pretrained:
            transfer.start_head_at_rest(model)
    if settings.batch_norm == "frozen":
        normalisation.freeze_batch_norm(model)
    return model


def conversion_notes(
    settings: ModelSettings, shape: tuple[int, ...], classes: int, task: str = LABEL
) -> list[str]:
    """What `model.batch_norm` changed, if anything."""
    if settings.batch_norm == "keep":
        return []
    original = build_model(
        settings.model_copy(update={"batch_norm": "keep"}), shape, classes, seed=0, task=task
    )
    fate = "replaced by GroupNorm" if settings.batch_norm == "group" else "frozen, statistics included"
    count = len(normalisation.batch_norms(original))
    return [f"The {count} BatchNorm layers of {settings.name} are {fate} (model.batch_norm)."] * bool(count)


def _network(settings: ModelSettings, shape: tuple[int, ...], classes: int, *, download: bool) -> nn.Module:
    name = settings.name
    if name.startswith(hub.PREFIX):
        return hub.timm_model(name.removeprefix(hub.PREFIX), shape, classes, download=download)
    if settings.pretrained and name in resnet.BLOCKS:
        model = resnet.standard(name, shape, classes, imagenet_stem=True)
        if download:
            published = hub.timm_model(f"{name}.a1_in1k", shape, classes, download=True)
            model.load_state_dict(published.state_dict())
        return model
    return plugins.resolve("model.name", name, BUILT_IN)(shape, classes)


def check_settings(settings: ModelSettings) -> None:
    """What can be found wrong without the data."""
    name = settings.name
    if not name.startswith(hub.PREFIX):
        plugins.resolve("model.name", name, BUILT_IN)
    if settings.pretrained and settings.weights:
        raise UserError("model.pretrained and model.weights both give the starting weights. Remove one.")
    if settings.pretrained and not (name in resnet.BLOCKS or name.startswith(hub.PREFIX)):
        raise UserError(
            f"model.pretrained: no weights are published for '{name}'. Use resnet18, resnet34 or "
            "timm/<name>, or name a file in model.weights."
        )
    # A user's builder may load weights of its own.
    if settings.freeze and not (
        settings.pretrained or settings.weights or settings.continue_from or ":" in name
    ):
        raise UserError("model.freeze would keep a random backbone. Set model.pretrained or model.weights.")


def get_weights(model: nn.Module, *, whole: bool = False) -> Weights:
    """Copies of all parameters and buffers, but of frozen ones that were set apart only if `whole`."""
    apart = () if whole else names_apart(model)
    return {name: each.cpu().numpy().copy() for name, each in model.state_dict().items() if name not in apart}


def set_weights(model: nn.Module, weights: Weights) -> None:
    apart, given = names_apart(model), {name: torch.from_numpy(array) for name, array in weights.items()}
    missing, unknown = model.load_state_dict(given, strict=not apart)
    if misfits := (set(missing) - apart) | set(unknown):
        raise ValueError(f"the weights do not fit the model at '{min(misfits)}'")


def trainable_names(model: nn.Module) -> tuple[str, ...]:
    parameters = model.named_parameters(remove_duplicate=False)
    return tuple(name for name, parameter in parameters if parameter.requires_grad)
