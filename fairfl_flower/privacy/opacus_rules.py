"""Opacus's rule for each kind of layer, imported without its side effect."""

import logging

# Importing Opacus calls logging.basicConfig, which would restyle and repeat the whole program's log.
# That does nothing while the root logger has a handler.
logging.root.addHandler(_guard := logging.NullHandler())
try:
    from opacus.grad_sample import GradSampleModuleFastGradientClipping
finally:
    logging.root.removeHandler(_guard)

# From a layer's inputs and the gradient at its output to each example's gradient, or only to its norm.
GRADIENTS = GradSampleModuleFastGradientClipping.GRAD_SAMPLERS
NORMS = GradSampleModuleFastGradientClipping.NORM_SAMPLERS
