"""The `dataset` keys that signal readers take."""

from pydantic import PositiveFloat

from fairfl_flower.config.section import Section


class SignalOptions(Section):
    # In Hz. Every record is resampled to it.
    sample_rate: PositiveFloat = 100
