"""Opacus's rule for each kind of layer that has a fast path, imported without its side effect."""

import logging

from torch import nn

# Importing Opacus calls logging.basicConfig, which would restyle and repeat the whole program's log.
# That does nothing while the root logger has a handler.
logging.root.addHandler(_guard := logging.NullHandler())
try:
    from opacus.grad_sample import GradSampleModule
finally:
    logging.root.removeHandler(_guard)

# From a layer's inputs and the gradient at its output to each example's gradient. Each kind has a case in
# tests/privacy/test_clip.py. One that Opacus or a user registers later gets no fast path until it has too.
RULES = {
    kind: GradSampleModule.GRAD_SAMPLERS[kind]
    for kind in (
        *(nn.Linear, nn.Embedding, nn.Conv1d, nn.Conv2d, nn.Conv3d),
        *(nn.GroupNorm, nn.LayerNorm, nn.RMSNorm, nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
    )
}
