"""The `dataset` keys that say how one site's table is read."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, StringConstraints, field_validator

from fairfl_flower.config.section import Section

# Stands for every column in `missing`.
EVERY_COLUMN = "*"
# These get the cells out of a file. The other keys change names and values.
FILE_KEYS = ("sheet", "encoding", "separator", "header")


def if_given(default: Any) -> Any:
    """A key that is stored only where it is used, so that runs made without it keep their digests."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Reading(Section):
    sheet: str | None = if_given(None)
    """A workbook's sheet. By default the visible one with data, or of several, the one that has the label."""
    encoding: str | None = if_given(None)
    """A text file's encoding, such as `cp1252` or `utf-16`. The default is UTF-8, and no other is guessed."""
    separator: Annotated[str, StringConstraints(strip_whitespace=False)] | None = if_given(None)
    """One character, or `tab`. By default whichever of comma, semicolon, bar and tab cuts the rows evenly."""
    header: list[str] = if_given([])
    """The columns' names in order, for a file that has none. Otherwise they are sought in the first 50
    rows."""
    rename: dict[str, str] = if_given({})
    """`{theirs: ours}` for columns. `missing`, `recode` and `multiply` then apply in that order, by the new
    names."""
    missing: list[str] | dict[str, list[str]] = if_given([])
    """Further marks for a missing value: `[-1]` in all columns but those of patient, site and file, or by
    column, as in `{chol: [0]}`. Empty cells, `?`, `NA`, `N/A`, `#N/A`, `NaN` and `NULL` always are; `None` is
    a category."""
    recode: dict[str, dict[str, str]] = if_given({})
    """`{column: {theirs: ours}}` for values. Numbers match by value and words in any case; others stay."""
    multiply: dict[str, float] = if_given({})
    """`{column: factor}`, to convert units."""

    @property
    def marks(self) -> dict[str, list[str]]:
        """`missing`, by column."""
        if isinstance(self.missing, dict):
            return self.missing
        return {EVERY_COLUMN: self.missing} if self.missing else {}

    @property
    def changes_values(self) -> bool:
        return bool(self.missing or self.recode or self.multiply)

    def over(self, general: "Reading") -> "Reading":
        """Both sets of keys. Where they differ, these hold."""
        recode, marks = general.recode | self.recode, general.marks | self.marks
        return Reading.model_construct(
            sheet=self.sheet or general.sheet,
            encoding=self.encoding or general.encoding,
            separator=self.separator or general.separator,
            header=self.header or general.header,
            rename=general.rename | self.rename,
            missing={name: general.marks.get(name, []) + self.marks.get(name, []) for name in marks} or [],
            recode={name: general.recode.get(name, {}) | recode[name] for name in recode},
            multiply=general.multiply | self.multiply,
        )

    @field_validator("header", mode="before")
    @classmethod
    def _names_in_a_list(cls, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            raise ValueError("should list the columns' names in order, as in [age, sex, died]")
        return given

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("should name a text encoding, such as cp1252, cp1251 or utf-16") from None
        return name

    @field_validator("separator")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        separator = "\t" if given and given.lower() in ("tab", r"\t") else given
        if separator is not None and (len(separator) != 1 or separator in '"\r\n\0'):
            raise ValueError('should be one character in quotes, such as ";", or tab')
        return separator

    @field_validator("missing", mode="before")
    @classmethod
    def _lists_of_marks(cls, given: Any) -> Any:
        def listed(marks: Any) -> list[str]:
            marks = marks if isinstance(marks, list | tuple) else [marks]
            if not all(isinstance(mark, str | int | float) for mark in marks):
                raise ValueError('should list marks, as in [-1, "."], or by column, as in {chol: [0]}')
            return [str(mark) for mark in marks]

        if isinstance(given, Mapping):
            return {name: listed(marks) for name, marks in given.items()}
        return listed(given)

    @field_validator("multiply")
    @classmethod
    def _no_zero(cls, factors: dict[str, float]) -> dict[str, float]:
        if not all(factors.values()):
            raise ValueError("a factor of 0 would erase the column. List it in dataset.drop instead")
        return factors


class SiteSource(Reading):
    """An entry of `dataset.sites`."""

    path: str
    """The site's file or folder, relative to `dataset.path`."""
