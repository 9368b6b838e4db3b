import numpy as np
import pytest
import torch
import torchvision

from fairfl_flower.config.model import ModelSettings
from fairfl_flower.errors import UserError
from fairfl_flower.models import build_model, get_weights, set_weights

SHAPES = {"resnet8": (3, 16, 16), "resnet18": (1, 16, 16), "resnet18-1d": (12, 100), "unet": (3, 19, 27)}


def build(name, shape, classes=5, seed=0):
    return build_model(ModelSettings(name=name), shape, classes, seed)


def size(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("name", ["resnet18", "resnet34"])
def test_resnets_compute_what_torchvisions_do(name):
    theirs, ours = getattr(torchvision.models, name)(num_classes=5), build(name, (3, 72, 72))
    assert size(ours) == size(theirs)
    ours.load_state_dict(theirs.state_dict())
    inputs = torch.randn(4, 3, 72, 72, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(ours(inputs), theirs(inputs), atol=1e-3, rtol=1e-3)


def test_small_images_get_a_small_stem():
    assert build("resnet8", (2, 64, 64)).conv1.weight.shape == (16, 2, 3, 3)
    assert build("resnet8", (2, 65, 65)).conv1.weight.shape == (16, 2, 7, 7)
    # The counts usually quoted for these two on CIFAR-10.
    assert size(build("resnet18", (3, 32, 32), 10)) == 11_173_962
    assert size(build("resnet8", (3, 32, 32), 10)) == 78_042


@pytest.mark.parametrize("name", SHAPES)
def test_weights_survive_the_round_trip_with_their_integer_buffers(name):
    sender, receiver = build(name, SHAPES[name]), build(name, SHAPES[name], seed=1)
    inputs = torch.randn(3, *SHAPES[name])
    sender(inputs)
    weights = get_weights(sender)
    counters = [array for key, array in weights.items() if key.endswith("num_batches_tracked")]
    assert {(array.dtype, array.shape, array.item()) for array in counters} == {(np.dtype("int64"), (), 1)}
    set_weights(receiver, weights)
    np.testing.assert_equal(get_weights(receiver), weights)
    assert torch.equal(receiver.eval()(inputs), sender.eval()(inputs))


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_every_layer_learns_under_backward_hooks(name):
    """Per-example gradients use these hooks, and PyTorch refuses in-place operations beneath them."""
    model = build(name, SHAPES[name])
    for module in model.modules():
        if list(module.parameters(recurse=False)):
            module.register_full_backward_hook(lambda *_: None)
    logits = model(torch.randn(3, *SHAPES[name]))
    logits.square().sum().backward()
    assert logits.shape == (3, 5)
    assert all(parameter.grad.any() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "shape", "advice"),
    [
        ("lenet5", (12, 1000), "needs images.*Use resnet18-1d"),
        ("resnet18", (40,), "table data.*Use mlp"),
        ("timm/resnet18", (12, 1000), "Use resnet18-1d"),
        ("resnet18-1d", (1, 28, 28), "needs signals.*Use cnn"),
        ("unet", (1, 4, 4), "at least 8x8.*dataset.image_size"),
        ("timm/resnet-18", (1, 28, 28), "Did you mean 'resnet18'"),
    ],
)
def test_an_unsuited_model_says_which_to_use(name, shape, advice):
    with pytest.raises(UserError, match=advice):
        build(name, shape)


def test_a_transformer_is_built_for_the_datas_size():
    assert build("timm/test_vit", (1, 32, 32))(torch.zeros(2, 1, 32, 32)).shape == (2, 5)
