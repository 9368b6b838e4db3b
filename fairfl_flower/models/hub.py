"""timm's architectures, and its published weights."""

from torch import nn

from fairfl_flower import plugins
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.models.shapes import require_images

PREFIX = "timm/"


def timm_model(name: str, shape: tuple[int, ...], classes: int, *, download: bool) -> nn.Module:
    """`name` is an architecture, with or without a tag for its weights: resnet18 or resnet18.a1_in1k."""
    require_images(PREFIX + name, shape)
    timm = plugins.optional("timm", "pretrained")
    if name not in (known := [*timm.list_models(), *timm.list_pretrained()]):
        raise UserError(f"model.name: timm has no model '{name}'. {suggestion(name, known)}")
    published = timm.models.get_pretrained_cfg(name)
    # Transformers are built for one size; the others take no such argument.
    size = {"img_size": shape[1:]} if published and published.fixed_input_size else {}
    try:
        return timm.create_model(name, pretrained=download, in_chans=shape[0], num_classes=classes, **size)
    except Exception as error:
        if not download:
            raise
        raise UserError(
            f"model.pretrained: could not fetch the weights of {PREFIX}{name} ({type(error).__name__}: "
            f"{' '.join(str(error).split())}). Without a connection, name a local file in model.weights."
        ) from error
