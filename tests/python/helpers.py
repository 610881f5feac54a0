import hashlib
import json
import multiprocessing
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import tensordict
import torch
from tensordict import LazyStackedTensorDict, TensorDict, TensorDictBase
from tensordict.utils import is_non_tensor

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"
FORK = multiprocessing.get_context("fork")

# Such a release has no .tdz archives, and does not escape the keys in its file names.
HAS_OLD_TENSORDICT = tuple(map(int, tensordict.__version__.split(".")[:2])) < (0, 14)


def skip_archives_of_old_tensordict(name=".tdz"):
    if HAS_OLD_TENSORDICT and str(name).endswith(".tdz"):
        pytest.skip("this tensordict has no archives")


def expected(name):
    return json.loads((FIXTURES / f"{name}.expected.json").read_text())


def rows(start, stop):
    """Every element of a row follows from its number, so a row that mixes two writes shows."""
    number = torch.arange(start, stop)
    wide = number[:, None].float().repeat(1, 17)
    return TensorDict(
        {
            "number": number,
            "obs": wide,
            "next": {"obs": wide + 1, "done": number[:, None] % 2 == 0},
        },
        [stop - start],
    )


def assert_whole(batch):
    number = batch["number"][..., None]
    assert (batch["obs"] == number).all()
    assert (batch["next", "obs"] == number + 1).all()
    assert (batch["next", "done"] == (number % 2 == 0)).all()


def numbers(batch):
    assert_whole(batch)
    return batch["number"].tolist()


def raw_bytes(tensor):
    if tensor.is_nested:
        return b"".join(raw_bytes(component) for component in tensor.unbind(0))
    if tensor.numel() == 0:
        return b""
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
    return flat.view(torch.uint8).numpy().tobytes()


def contents(value):
    """A form that compares equal only for the same structure and the same bits."""
    if is_non_tensor(value):
        return ("non-tensor", list(value.batch_size), json.dumps(value.tolist(), default=repr))
    if isinstance(value, LazyStackedTensorDict):
        return ("stack", value.stack_dim, [contents(member) for member in value.tensordicts])
    if isinstance(value, TensorDictBase):
        return (
            "dict",
            list(value.batch_size),
            {key: contents(item) for key, item in value.items()},
        )
    shape = [list(part.shape) for part in value.unbind(0)] if value.is_nested else list(value.shape)
    return ("tensor", value.dtype, shape, raw_bytes(value))


def files_of(folder):
    return {
        str(file.relative_to(folder)): file.is_file()
        and hashlib.sha256(file.read_bytes()).hexdigest()
        for file in Path(folder).rglob("*")
    }


def flip_bit(file, offset):
    with open(file, "r+b") as stream:
        stream.seek(offset)
        byte = stream.read(1)[0]
        stream.seek(offset)
        stream.write(bytes([byte ^ 1]))


def _child(target, args):
    torch.set_num_threads(1)  # torch's own OpenMP threads do not survive fork
    target(*args)


@contextmanager
def running(target, *argument_lists, succeed=True):
    """A forked process for each list of arguments. None outlives the block."""
    processes = [FORK.Process(target=_child, args=(target, args)) for args in argument_lists]
    try:
        for process in processes:
            process.start()
        yield processes
        for process in processes if succeed else []:
            process.join(120)
            assert process.exitcode == 0
    finally:
        for process in processes:
            process.kill()
            process.join()


def python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=False, **options
    )
