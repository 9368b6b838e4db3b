"""The tutorial on deployment, with its server and sites as separate processes."""

import json
import re
import subprocess

import pandas as pd
import pytest

from fairfl_flower.deploy.addresses import free_loopback_address
from tests.deploy.fleet import Fleet
from tests.deploy.needs import require_nginx
from tests.tutorials import follow, in_this_process


@pytest.mark.slow
def test_a_deployed_federation(command, capsys, tmp_path):
    require_nginx()
    # What the reader copies from the output. The page's port may be taken on this machine.
    copied = {"localhost:9443": f"localhost:{free_loopback_address().port}"}
    started = {}

    def run(step):
        if step.words[0] in ("mv", "echo"):
            return subprocess.check_output(step.line, shell=True, text=True)
        if step.comment == "keeps running":
            started[step.words[-1]] = fleet.fairfl(*step.words[1:])
            started[step.words[-1]].await_line("Listening" if step.words[1] == "server" else " holds ")
            return ""
        if step.comment == "waits for approval":
            started["submit"] = fleet.fairfl(*step.words[1:])
            started["submit"].await_line("Waiting for approval")
            return started["submit"].output
        if step.comment == "once submit has finished":
            assert started["submit"].status() == 0, started["submit"].output
        output = in_this_process(command, capsys)(step)
        if found := re.search(r"this site's fingerprint: +(\S+)", output):
            copied[f"{step.words[2].upper()}_FINGERPRINT"] = found[1]
        if found := re.search(r"To approve: fairfl approve north (\S+)", output):
            copied["RUN_ID"] = found[1]
        return output

    with Fleet(tmp_path) as fleet:
        follow("deployed-federation.md", run, copied)

    summary = json.loads((tmp_path / "runs/study/summary.json").read_text())
    assert (summary["rounds_completed"], set(summary["sites"])) == (2, {"north", "south", "east"})
    audit = pd.read_csv("audit.csv")
    assert list(audit["event"]).count("decision") == 1
    assert audit.query("event == 'reply' and kind == 'train'")["detail"].str.contains("masked").any()
