"""`tdstore view`: a read-only page for anything that `tdstore info` reads."""

import json
import os

from tdstore._view.answers import Answers
from tdstore._view.server import Server


def serve(path: str, port: int, as_json: bool) -> int:
    """Prints the page's address, and serves it until a signal comes. Port 0 is any free one."""
    # HDF5's lock would keep a writer out for as long as the viewer runs. An answer counts only if
    # the file has not changed meanwhile, so none is needed.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    with Server(Answers(path), port) as server:
        print(json.dumps({"url": server.url}) if as_json else server.url, flush=True)
        server.serve_forever()
    return 0
