"""Whether a network suits the data, judged by one example's shape."""

from fairfl_flower.errors import UserError


def require_images(name: str, shape: tuple[int, ...], smallest: int = 1) -> None:
    if len(shape) != 3:
        raise _unsuited(name, "images", shape)
    if min(shape[1:]) < smallest:
        raise UserError(
            f"model.name: {name} needs images of at least {smallest}x{smallest} pixels, but these have "
            f"{shape[1]}x{shape[2]}. Use mlp or resnet8, or raise dataset.image_size."
        )


def require_signals(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise _unsuited(name, "signals", shape)


def _unsuited(name: str, needed: str, shape: tuple[int, ...]) -> UserError:
    kind, models = {
        2: ("signal", "resnet18-1d"),
        3: ("image", "cnn, resnet8 or resnet18"),
    }.get(len(shape), ("table", "mlp or xgboost"))
    return UserError(
        f"model.name: {name} needs {needed}, but this is {kind} data with examples of shape "
        f"{'x'.join(map(str, shape))}. Use {models}."
    )
