"""The files of a site's bundle, and its site file as `fairfl provision` writes it."""

SITE_FILE, AUTHORITY, NODE_KEY, SEALING_KEY = "site.yaml", "ca.crt", "node.key", "sealing.key"
# What `fairfl enrol` writes for the server.
PUBLIC_KEY = "node.pub"
SITE_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"
BUNDLE_VERSION = 1

_TEXT = """\
# This site's own terms. No experiment overrides them. Paths are relative to this file.
format_version: {version}
name: "{name}"  # as the server knows it
server: "{server}"

{data}
device: auto  # or cpu, or cuda
threads: 1

# With manual, each run waits until you have seen it and said yes: fairfl approve BUNDLE
approval: automatic

# The models and methods of your own that an experiment may name here, as in [my.module:build].
# They must be installed, or lie in this folder.
imports: []

#privacy:
#  epsilon: 8      # a budget for all runs together; the site then joins only differentially private runs
#  delta: 1.0e-5
#  unit: patient   # epsilon then protects all records of a dataset.patient together, not each on its own
#  min_count: 10   # a group with fewer examples is left out of what the site reports
#  secure_aggregation: true  # train only in runs whose server sees just the sum of three or more sites
# With a budget, `classes` and `values` there can list the names that the server is told:
# see docs/how-to/run-a-site.md.

# Holds the site's progress and the privacy that it has spent. Keep it, and back it up.
state: state
"""
_OWN_DATA = """\
# The data, described as in an experiment file. Remove the marks and fill it in.
#dataset:
#  name: csv            # or image-folder, wfdb, a named data set, or my.module:loader
#  path: /data/stays.csv
#  label: died
#  groups: [sex, {age: [40, 65]}]  # the only columns, and bins, by which results may be split
#  patient: patient_id
#  drop: [name]         # columns that no model sees
# rename, recode, multiply, missing and encoding there fit the file to the study: see docs/how-to/tables.md.
"""
_SIMULATED_DATA = """\
# The site acts out its part of a simulation: it takes its share of this data set, and the sensor and
# behaviour that the experiment gives it. For public data only.
simulated: true
dataset:
  name: toy-digits
"""


def site_file_text(name: str, server: str, *, simulated: bool) -> str:
    data = _SIMULATED_DATA if simulated else _OWN_DATA
    return _TEXT.format(version=BUNDLE_VERSION, name=name, server=server, data=data)
