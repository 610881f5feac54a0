import importlib.util
import multiprocessing
import os
import signal

import pytest
from hypothesis import settings

import tdstore

SEED = os.environ.get("TDSTORE_SEED")
settings.register_profile(
    "seeded", derandomize=SEED is None, database=None, deadline=None, max_examples=60
)
settings.load_profile("seeded")

# TorchRL cannot be installed beside the older releases of tensordict.
if importlib.util.find_spec("torchrl") is None:
    collect_ignore_glob = ["python/test_torchrl_*", "cli/test_checkpoints.py"]


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.hypothesis_seed = SEED
    # A job that a script starts in the background ignores SIGINT, and tests of Ctrl-C would hang.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Importing TorchRL makes it spawn, and then every DataLoader worker imports torch anew."""
    multiprocessing.set_start_method("fork", force=True)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A worker that gets whole files gets all of those that share the Ray cluster."""
    if config.option.dist != "loadfile":
        return None
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            return "ray_cluster" if "ray_cluster/" in nodeid else super()._split_scope(nodeid)

    return Scheduling(config, log)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "buffer"


@pytest.fixture
def ring(path):
    """Ids 4 to 11 in a ring of 8, which ends after position 3."""
    from helpers import rows  # which needs torch, unlike some tests

    with tdstore.open(path, "x", capacity=8, flush_interval=None) as store:
        store.extend(rows(0, 6))
        store.extend(rows(6, 12))
        yield store
