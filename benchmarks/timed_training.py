"""For speed.py: the `fairfl` command, adding the CPU seconds of each site's training loop to a file.

python benchmarks/timed_training.py FILE COMMAND ...
"""

import sys
import time
from pathlib import Path

from fairfl_flower.cli import main
from fairfl_flower.plugins import importing

if __name__ == "__main__":
    with importing("torch"):
        from fairfl_flower.clients.local import Local

    learn, file = Local.learn, Path(sys.argv.pop(1)).open("a", buffering=1)  # noqa: SIM115

    def timed_learn(local):
        started = time.process_time()
        learn(local)
        file.write(f"{time.process_time() - started}\n")

    Local.learn = timed_learn
    main()
