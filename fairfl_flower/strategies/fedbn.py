"""FedBN: each site keeps its own normalisation layers, and the server averages the rest.

Li et al. 2021, "FedBN: Federated Learning on Non-IID Features via Local Batch Normalization", in our reading.

A layer's scale, shift and statistics all stay at the site. The paper has BatchNorm alone. We keep every kind
that learns, so that the GroupNorm which stands in under differential privacy stays too.
"""

from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from fairfl_flower.errors import UserError
from fairfl_flower.federation import Local, Method

NORMALISATIONS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


class FedBNSite(Local):
    releases = ()

    @classmethod
    def personal_names(cls, model: nn.Module, settings: Any) -> Iterator[str]:
        for name, layer in model.named_modules(remove_duplicate=False):
            if isinstance(layer, NORMALISATIONS) and all(each.requires_grad for each in layer.parameters()):
                yield from layer.state_dict(prefix=f"{name}.")


class FedBN(Method):
    local = FedBNSite
    needs_only_sums = True

    def setup(self) -> None:
        if not self.federation.personal:
            raise UserError(
                "model.name: fedbn keeps normalisation layers at the sites, and this model has none that "
                "learn. Use one such as resnet8, without model.freeze or model.batch_norm: frozen."
            )
