"""What a worker process does first."""

import multiprocessing
import os
import signal
import sys
import threading


def keep_to_one_thread() -> None:
    """A fork that used more would wait for ever on OpenMP threads that only its parent has."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


def follow_parent() -> None:
    """The worker leaves Ctrl-C to its parent, and ends when the parent does, even after `kill -9`."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    keep_to_one_thread()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A fork inherits the command's handler, which would print a traceback when the pool ends its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()
