import multiprocessing

import pytest
from helpers import rows
from hypothesis import settings

import tdstore

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Importing TorchRL makes it spawn, and then every DataLoader worker imports torch anew."""
    multiprocessing.set_start_method("fork", force=True)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """A worker gets whole files, and all of those that share the Ray cluster."""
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
    with tdstore.open(path, "x", capacity=8, flush_interval=None) as store:
        store.extend(rows(0, 6))
        store.extend(rows(6, 12))
        yield store
