"""What the data cannot tell: given as a flag, or else asked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from fairfl_flower.datasets.names import columns_named, some
from fairfl_flower.errors import UserError, suggestion

MOST_LISTED = 30


@dataclass
class Answers:
    # Each table's label is the first of these that it has, and is renamed to the very first.
    label: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    patient: str | None = None
    site: str | None = None
    # Each is used only for the files that cannot be read without it.
    encoding: str | None = None
    sheet: str | None = None
    header: str | None = None
    table: str | None = None
    folders: str | None = None
    # Puts a question to the user. None without a terminal.
    prompt: Callable[[str], str] | None = None

    def ask(self, flag: str, question: str, choices: Sequence[str] = (), hint: str = "") -> str:
        """With `choices`, the answer is one of them. `hint` is shown in their place."""
        hint = hint or (f"Choose from: {some(choices, MOST_LISTED)}." if choices else "")
        text = f"{question} {hint}".strip()
        if self.prompt is None:
            raise UserError(f"{text}\nThere is no terminal to ask at, so answer with --{flag}.")
        answer = self.prompt(text).strip()
        while choices and not columns_named([answer], choices):
            answer = self.prompt(f"There is no '{answer}'. {suggestion(answer, choices)}").strip()
        return columns_named([answer], choices)[0] if choices else answer

    def choice(self, flag: str, question: str, choices: Sequence[str]) -> str:
        if (given := getattr(self, flag)) is None:
            return self.ask(flag, question, choices)
        if not (found := columns_named([given], choices)):
            raise UserError(f"--{flag}: there is no '{given}'. {suggestion(given, choices)}")
        return found[0]
