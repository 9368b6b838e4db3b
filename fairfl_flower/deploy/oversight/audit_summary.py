"""An audit log for people: its columns, and a few lines on each run."""

from collections.abc import Iterator

from rich.filesize import decimal

from fairfl_flower.deploy.oversight.approvals import SHOWN_DIGITS
from fairfl_flower.deploy.oversight.plain_words import printable
from fairfl_flower.protocol.sums import KEYS
from fairfl_flower.trees import Tree

COLUMNS = (
    "number", "time", "event", "run", "round", "kind", "bytes", "sha256", "detail",
    "epsilon", "epsilon_all_runs", "previous", "hash",
)  # fmt: skip


def by_run(entries: list[Tree]) -> Iterator[str]:
    runs: dict[str, list[Tree]] = {}
    for entry in entries:
        runs.setdefault(entry.get("run", ""), []).append(entry)
    others = [each for each in runs.pop("", []) if each["event"] == "request"]
    for run, own in runs.items():
        yield "\n  ".join(map(printable, _lines(run, own)))
    if others:
        yield f"Greetings, and requests that never reached the data: {len(others):,}."


def _lines(run: str, entries: list[Tree]) -> Iterator[str]:
    requests, decisions, replies = (
        [each for each in entries if each["event"] == event] for event in ("request", "decision", "reply")
    )
    asked = "; ".join(dict.fromkeys(each["detail"] for each in requests))
    yield f"Run {run[:SHOWN_DIGITS]}, {entries[0]['time']} to {entries[-1]['time']}: {asked}"
    yield from (f"{each['time']}: {each['detail']}" for each in decisions)
    answers = [each for each in replies if "epsilon" in each]
    size = decimal(sum(each["bytes"] for each in answers))
    yield f"Requests: {len(requests):,}. Replies about the data: {len(answers):,}, of {size} in all."
    if masked := sum("masked" in each["detail"].split(", ") for each in answers):
        yield f"Secure aggregation: {masked:,} of them were masked."
    others = (each for each in replies if "epsilon" not in each)
    refusals = (
        each["detail"]
        for each in others
        if each["kind"] != KEYS or each["detail"].startswith(("declined", "failed"))
    )
    yield from (f"Told the server: {each}" for each in dict.fromkeys(refusals))
    if any(each["epsilon"] is None for each in answers):
        yield "Sent without differential privacy."
    elif answers:
        spent, total = max(each["epsilon"] for each in answers), replies[-1]["epsilon_all_runs"]
        with_others = f"; {total:.3g} with earlier runs" if (total or 0) > spent + 0.01 else ""
        yield f"Privacy spent: epsilon {spent:.3g}{with_others}."
