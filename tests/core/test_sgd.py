import subprocess
import sys

import pytest
import torch
from torch import nn

from fairfl_flower.clients.sgd import SGD


@pytest.mark.parametrize(("momentum", "weight_decay"), [(0, 0), (0.9, 0), (0.5, 0.1)])
def test_it_takes_pytorchs_steps_bit_for_bit(momentum, weight_decay):
    def trained(kind):
        torch.manual_seed(0)
        model, unused = nn.Linear(3, 2), nn.Parameter(torch.ones(1))
        optimizer = kind([*model.parameters(), unused], 0.1, momentum, weight_decay=weight_decay)
        for inputs in torch.randn(4, 5, 3):
            optimizer.zero_grad()
            model(inputs).square().sum().backward()
            optimizer.step()
        return [model.weight, model.bias, unused]

    torch.testing.assert_close(trained(SGD), trained(torch.optim.SGD), rtol=0, atol=0)


def test_a_hook_on_its_step_is_called():
    weight, seen = nn.Parameter(torch.ones(1)), []
    optimizer = SGD([weight], 0.5)
    optimizer.register_step_post_hook(lambda *_: seen.append(weight.item()))
    weight.sum().backward()
    optimizer.step()
    assert seen == [0.5]


def test_a_run_does_not_import_the_compiler(tmp_path):
    program = (
        "import sys, fairfl_flower as fairfl\n"
        "fairfl.run(settings={'training.rounds': 1, 'runtime.workers': 1}, out=sys.argv[1])\n"
        "print('torch._dynamo' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "run"], capture_output=True, check=True)
    assert done.stdout.split()[-1] == b"False"
