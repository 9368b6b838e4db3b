"""On the path of a SuperNode, this breaks off one transfer for each file that orders it to.

The files lie in the folder $ORDERS, with names such as `drop-request-train` and `drop-reply-train`.
"""

import os
import sys
from pathlib import Path

if any(Path(part).name == "flower-supernode" for part in sys.orig_argv[:2]):
    from flwr.supernode import start_client_internal as node

    def breaking(transfer, what):
        def broken(*arguments, **options):
            message = sys._getframe(1).f_locals["message"]
            order = Path(os.environ["ORDERS"], f"drop-{what}-{message.metadata.message_type}")
            if order.exists():
                order.unlink()
                raise ConnectionError("as ordered")
            return transfer(*arguments, **options)

        return broken

    node.pull_objects = breaking(node.pull_objects, "request")
    node.push_object_contents_from_iterable = breaking(node.push_object_contents_from_iterable, "reply")
