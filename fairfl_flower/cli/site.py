"""The commands of a site's operator."""

import getpass
from pathlib import Path
from typing import Annotated

import typer

from fairfl_flower.cli.output import stdout
from fairfl_flower.errors import RunFailed, UserError

BundlePath = Annotated[Path, typer.Argument(metavar="BUNDLE", help="The site's bundle.")]


def enrol(
    path: BundlePath,
    replace: Annotated[
        bool, typer.Option("--replace", help="Make a new key, although the bundle has one.")
    ] = False,
) -> None:
    """At a site: make a key that the server never has, and show the fingerprints to compare."""
    from fairfl_flower.deploy.enrolment import enrol

    for text in enrol(path, replace=replace):
        stdout.print(text)


def approve(
    path: BundlePath,
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN_ID]", help="Without it, shows what is waiting.")
    ] = None,
    decline: Annotated[bool, typer.Option("--decline", help="Say no, or withdraw an approval.")] = False,
) -> None:
    """At a site: see what a run asks, and approve or decline it."""
    from fairfl_flower.deploy.bundle import Bundle
    from fairfl_flower.deploy.oversight.approvals import Approvals, Decision
    from fairfl_flower.deploy.oversight.audit_log import AuditLog
    from fairfl_flower.deploy.oversight.plain_words import in_plain_words

    bundle = Bundle.open(path)
    bundle.require_owner()
    approvals = Approvals(bundle.state)
    if bundle.terms.approval != "manual":
        raise UserError(
            f"{path} joins whatever its site file allows. To be asked, set `approval: manual` there."
        )
    if run is None:
        if decline:
            raise UserError("--decline needs the id of a run. Leave it out to see what waits.")
        waiting = [each for each in approvals.applications() if each.decision is None]
        for each in waiting:
            stdout.print(in_plain_words(each, bundle))
            stdout.print(f"To approve: fairfl approve {path} {each.short_id}    To say no, add --decline\n")
        if not waiting:
            stdout.print("Nothing is waiting.")
        return
    application = approvals.find(run)
    decision: Decision = "declined" if decline else "approved"
    if not decline:
        stdout.print(in_plain_words(application, bundle))
    AuditLog(bundle.state).append(
        "decision",
        run=application.run,
        sha256=application.digest,
        detail=f"{decision} by {getpass.getuser()}",
    )
    approvals.decide(application, decision)
    stdout.print(f"Run {application.short_id} is {decision}.")


def audit(
    path: BundlePath,
    out: Annotated[Path | None, typer.Option(metavar="FILE.csv", help="Write every entry there.")] = None,
) -> None:
    """At a site: check its record of what was asked and what left, and sum it up."""
    from fairfl_flower.deploy.bundle import Bundle
    from fairfl_flower.deploy.oversight.audit_log import AuditLog
    from fairfl_flower.deploy.oversight.audit_summary import COLUMNS, by_run
    from fairfl_flower.spreadsheet import write_csv

    bundle = Bundle.open(path)
    bundle.require_owner()
    if out and out.suffix.lower() != ".csv":
        raise UserError(f"--out {out}: give a name that ends in .csv.")
    log = AuditLog(bundle.state)
    entries, faults = log.check()
    if out:
        write_csv(out, COLUMNS, entries)
        stdout.print(f"Wrote {len(entries):,} entries to {out}.")
    if faults:
        raise RunFailed("\n  ".join([f"{log.file} is not as it was written.", *faults[:20]]))
    for text in by_run(entries):
        stdout.print(text)
    if entries:
        stdout.print(f"The log is whole: {len(entries):,} entries. Keep the last hash somewhere else:")
        stdout.print(entries[-1]["hash"])
    else:
        stdout.print(f"Nothing is recorded in {log.file}.")
