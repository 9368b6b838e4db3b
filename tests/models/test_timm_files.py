"""Weight files that timm's models take only after some adapting."""

import pytest
import safetensors.torch
import timm
import torch
from timm.layers import resample_abs_pos_embed

from fairfl_flower.config.model import ModelSettings
from fairfl_flower.errors import UserError
from fairfl_flower.models import build_model, trainable_names


@pytest.fixture
def start(tmp_path):
    def load(state, name, shape, classes=10, **keys):
        file = tmp_path / "weights.safetensors"
        safetensors.torch.save_file({key: tensor.contiguous() for key, tensor in state.items()}, file)
        settings = ModelSettings(name=f"timm/{name}", weights=file, **keys)
        return build_model(settings, shape, classes, seed=0, starting=True).eval()

    return load


@pytest.fixture(scope="module")
def vit():
    return timm.create_model("test_vit", img_size=64, num_classes=10).eval()


def test_a_colour_transformer_sees_grey_images_as_it_would(start, vit):
    grey = torch.randn(2, 1, 64, 64)
    ours = start(vit.state_dict(), "test_vit", (1, 64, 64))
    torch.testing.assert_close(ours(grey), vit(grey.expand(-1, 3, -1, -1)), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
def test_position_embeddings_are_resized(start, vit, channels):
    ours = start(vit.state_dict(), "test_vit", (channels, 32, 32), classes=3)
    torch.testing.assert_close(ours.pos_embed, resample_abs_pos_embed(vit.pos_embed, [2, 2]))
    assert torch.equal(ours.blocks[-1].mlp.fc1.weight, vit.blocks[-1].mlp.fc1.weight)
    assert ours(torch.zeros(1, channels, 32, 32)).shape == (1, 3)


def test_adapting_hides_no_missing_tensor(start, vit):
    state = {key: tensor for key, tensor in vit.state_dict().items() if key != "norm.weight"}
    with pytest.raises(UserError, match=r"it lacks norm\.weight"):
        start(state, "test_vit", (1, 32, 32), classes=3)


def test_both_heads_of_a_distilled_model_start_fresh_and_train(start):
    name = "deit_tiny_distilled_patch16_224"
    theirs = timm.create_model(name, img_size=32, num_classes=10)
    ours = start(theirs.state_dict(), name, (3, 32, 32), classes=3, freeze=True)
    assert torch.equal(ours.dist_token, theirs.dist_token)
    assert trainable_names(ours) == ("head.weight", "head.bias", "head_dist.weight", "head_dist.bias")


@pytest.mark.parametrize(("name", "norm"), [("test_efficientnet", "bn1"), ("densenet121", "features.norm5")])
def test_group_norm_takes_the_files_scale_and_shift(start, name, norm):
    state = timm.create_model(name, num_classes=10).state_dict()
    scale = state[f"{norm}.weight"].uniform_()
    ours = start(state, name, (1, 32, 32), batch_norm="group")
    assert torch.equal(ours.get_submodule(norm)[0].weight, scale)
    # And from the file that such a run leaves.
    again = start(ours.state_dict(), name, (1, 32, 32), batch_norm="group")
    assert torch.equal(again.get_submodule(norm)[0].weight, scale)
