"""A request at a site: which one is answered, its deadline, and its process's death."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from flwr.supercore.constant import TaskType
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supernode.nodestate import NodeStateFactory
from flwr.supernode.servicer.runtime.runtime_handlers import acquire_task

from fairfl_flower.deploy.tasks import claim_newest_task
from tests.support import ROOT

SCRIPT = """
import os, time
from fairfl_flower.deploy.tasks import Died, in_fork

assert in_fork(os.getpid) != in_fork(os.getpid) != os.getpid()
try:
    in_fork(os._exit, 9)
except Died as death:
    print(death)
try:
    in_fork(time.sleep, 600, timeout=0.1)
except TimeoutError:
    print("given up")
print(in_fork(pow, 2, 5))
"""


def test_neither_a_dead_nor_a_slow_request_holds_up_the_next():
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, text=True, timeout=300
    )
    assert done.stdout.splitlines() == ["its process ended with status 9", "given up", "32"], done.stderr


def test_the_task_of_a_half_received_message_is_passed_over():
    state = NodeStateFactory(ObjectStoreFactory()).state()
    supernode = SimpleNamespace(AcquireTask=lambda request: acquire_task(request, state))
    for run in (1, 2):
        state.create_task(task_type=TaskType.CLIENT_APP, run_id=run, fab_hash="")
    assert state.get_task_by_token(claim_newest_task(supernode)).run_id == 2
    with pytest.raises(LookupError):
        claim_newest_task(supernode)
