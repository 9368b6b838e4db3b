"""What a worker process does first."""

import multiprocessing
import os
import signal
import threading


def follow_parent() -> None:
    """The worker leaves Ctrl-C to its parent, and ends when the parent does, even after `kill -9`."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A fork inherits the command's handler, which would print a traceback when the pool ends its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()
