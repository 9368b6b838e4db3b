"""Each built-in method: the docstring of its file, and its parameters."""

import inspect
from collections.abc import Iterator

from fairfl_flower.strategies import BUILT_IN, find_method
from reference.descriptions import docstring
from reference.keys import key_table
from reference.markdown import prose

INTRODUCTION = """\
A method's parameters go under `strategy`, beside its `name`. To pick one, see
[Choose a method](../how-to/choose-a-method.md).

- "In our reading" marks a method that has not been checked against its paper's text or its authors' code.
- Methods set their weights by training or validation data, never by test data. One that needs training
  losses costs each site one more pass over its training split in each round.
- Norms, penalties and control variates cover trainable parameters. Buffers, such as BatchNorm's, are only
  averaged.
- A method that counts the groups does so once, at the start. A group that is held only by sites which
  miss that exchange gets no extra weight.
- A method's own results are under `outcome` in `summary.json`, and its values by round in `traces.csv`."""


def page() -> Iterator[str]:
    yield from ("# Methods", INTRODUCTION, " · ".join(f"[`{name}`](#{name})" for name in sorted(BUILT_IN)))
    first_in: dict[object, str] = {}
    for name in sorted(BUILT_IN):
        module = inspect.getmodule(method := find_method(name))
        yield f"## `{name}`"
        if (first := first_in.setdefault(module, name)) != name:
            yield f"See [`{first}`](#{first})."
        else:
            yield from (prose(docstring(module)), key_table(method.Settings))
