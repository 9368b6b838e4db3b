"""The site's halves of a method and of its parts, as one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import nn

from fairfl_flower.clients.local import Local
from fairfl_flower.models import trainable_names
from fairfl_flower.models.frozen import names_apart
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.privacy.plan import TRAINING_COUNTS, Planned
from fairfl_flower.protocol.messages import QueryRequest, Request, TrainRequest
from fairfl_flower.trees import Tree


class Half(NamedTuple):
    name: str
    local: type[Local]
    settings: Any


@dataclass(frozen=True)
class Halves:
    # The method's, then its parts'.
    members: tuple[Half, ...]

    @property
    def part_names(self) -> list[str]:
        return [each.name for each in self.members[1:]]

    @property
    def pools_sites(self) -> bool:
        return any(each.local.pools_sites for each in self.members)

    @property
    def is_personal(self) -> bool:
        """Whether a site ends the run with weights that the server has never seen."""
        return any(each.local.overrides("personal_names", "personal_model") for each in self.members)

    def personal_names(self, model: nn.Module) -> tuple[str, ...]:
        kept = {name for each in self.members for name in each.local.personal_names(model, each.settings)}
        kept -= names_apart(model)
        return tuple(name for name in model.state_dict() if name in kept) if kept else ()

    def shared_parameters(self, model: nn.Module) -> tuple[str, ...]:
        personal = set(self.personal_names(model))
        return tuple(name for name in trainable_names(model) if name not in personal)

    def why_not_private(self) -> Iterator[str]:
        for k, (name, local, settings) in enumerate(self.members):
            if reason := local.why_not_private(settings):
                yield f"strategy.{'with' if k else 'name'}: privacy.epsilon cannot cover {name}: {reason}."

    @property
    def planned(self) -> list[Planned]:
        """A statistic that several halves take is released for each."""
        planned: list[Planned] = []
        for half in self.members:
            earlier = {(each.what, each.each_round, each.split): k for k, each in enumerate(planned)}
            for each in _planned_by(half.local):
                if (k := earlier.get((each.what, each.each_round, each.split))) is None:
                    planned.append(each)
                else:
                    share, times = planned[k].share + each.share, planned[k].times + each.times
                    planned[k] = replace(each, share=share, times=times)
        return planned

    def asked(self, topic: str) -> int:
        """The place of the half that answers a query."""
        for k, each in enumerate(self.members):
            if topic in each.local.queries:
                return k
        raise Refusal(f"'{topic}' is not among {self.members[0].local.__name__}.queries")

    def instructions(self, request: Request, groups: int, model: nn.Module) -> list[Tree]:
        """Each half's. Whether one is refused, and with what text, depends on the request alone."""
        given: dict[int, tuple[Any, Any]] = {}
        if isinstance(request, QueryRequest):
            k = self.asked(request.topic)
            given = {k: (request.instruction, self.members[k].local.query_instructions.get(request.topic))}
        elif isinstance(request, TrainRequest) and request.selected:
            told = [request.instruction, *(request.parts.get(name) for name in self.part_names)]
            given = {k: (told[k], each.local.Instruction) for k, each in enumerate(self.members)}
        checked = []
        parameters: Any = {}
        if any(form for _, form in given.values()):
            arrays = model.state_dict()
            parameters = {name: arrays[name] for name in self.shared_parameters(model)}
        for k, half in enumerate(self.members):
            instruction, form = given.get(k, ({}, None))
            try:
                checked.append(
                    form.checked(instruction, {"groups": groups}, parameters) if form else instruction
                )
            except ValueError as error:
                raise Refusal(f"The instruction for {half.name} is malformed: {error}.") from None
        return checked

    def build(self, instructions: list[Tree], memories: list[Tree], **shared: Any) -> Local:
        """The method's own half. The others are among its `together`."""
        together = [
            half.local(settings=half.settings, instruction=instruction, memory=memory, **shared)
            for half, instruction, memory in zip(self.members, instructions, memories, strict=True)
        ]
        for each in together:
            each.together = together
        return together[0]


def _planned_by(local: type[Local]) -> list[Planned]:
    """`measures_training` implies its release, unless the method gives it another share."""
    implied = local.measures_training and all(each.what != TRAINING_COUNTS.what for each in local.releases)
    return [*local.releases, *([TRAINING_COUNTS] if implied else [])]
