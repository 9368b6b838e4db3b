"""Each public data set that has a reader: that reader's docstring, and the keys that it takes."""

from collections.abc import Iterator

from fairfl_flower import plugins
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import BUILT_IN
from fairfl_flower.datasets.keys import KEYS
from reference.descriptions import docstring
from reference.markdown import prose

INTRODUCTION = """\
These names go in `dataset.name`, with the publisher's unpacked files in `dataset.path`. Nothing is
downloaded unless an entry says so. In a checkout, `datasets/` has a recipe for each:

```sh
fairfl run datasets/heart-disease.yaml --set dataset.path=data/heart_disease
```"""


def page() -> Iterator[str]:
    yield from ("# Public data sets", INTRODUCTION)
    for name in sorted(BUILT_IN):
        if not DatasetSettings(name=name).is_own:
            yield from (f"## `{name}`", prose(docstring(plugins.resolve("dataset.name", name, BUILT_IN))))
            if keys := KEYS.get(name):
                yield f"Further keys: {', '.join(f'`{key}`' for key in keys)}."
