"""Two 480 x 640 cameras as JPEG keys, beside LeRobot's video, HDF5, raw rows and a decoder."""

import ctypes
import ctypes.util
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import av
import h5py
import numpy as np
import skimage
import torch
from measure import compare, record_row, run, sized
from report import cells

import tdstore

ROOT = Path(__file__).resolve().parent.parent
HEIGHT, WIDTH, FPS = 480, 640, 30
STEPS, EPISODES, BATCH, BATCHES = sized(100, 20), sized(3, 1), sized(16, 2), 8
CAMERAS = ["observation.images.top", "observation.images.wrist"]
OFFSETS = {**dict.fromkeys(CAMERAS, range(-1, 1)), "action": range(16)}
DELTAS = {name: [step / FPS for step in steps] for name, steps in OFFSETS.items()}
ALL_CORES = sorted(os.sched_getaffinity(0))
random = np.random.default_rng(0)


def film(photograph: np.ndarray, pixels_per_step: float) -> np.ndarray:
    """A camera that pans over a photograph, with sensor noise of 2 levels in 255."""
    scene = skimage.transform.resize(photograph, (HEIGHT + 200, WIDTH + 200), preserve_range=True)
    scene = scene.astype(np.float32)
    frames = np.empty((STEPS * EPISODES, HEIGHT, WIDTH, 3), np.uint8)
    for step, frame in enumerate(frames):
        angle = step * pixels_per_step / 100
        top, left = int(100 + 99 * np.sin(angle)), int(100 + 99 * np.cos(angle))
        noise = 2 * random.standard_normal(frame.shape, np.float32)
        frame[:] = (scene[top : top + HEIGHT, left : left + WIDTH] + noise).round().clip(0, 255)
    return frames


def write_store(path: Path, arrays: dict[str, np.ndarray], **options: list[str]) -> Path:
    with tdstore.open(path, "x", **options) as store:
        store.attrs["fps"] = FPS
        for start in range(0, STEPS * EPISODES, STEPS):
            store.add_episode(
                {name: array[start : start + STEPS] for name, array in arrays.items()}
            )
    return path


def use_cores(cores: list[int]) -> None:
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)
    tdstore.set_num_threads(len(cores))


def our_loader(path: Path, *, as_uint8: bool = True, batches: int = 1) -> Callable[[], int]:
    dataset = tdstore.lerobot.Dataset(path, DELTAS, return_uint8=as_uint8)
    sampler = torch.utils.data.RandomSampler(dataset, True, BATCH * batches)
    loader = torch.utils.data.DataLoader(dataset, BATCH, sampler=sampler)
    return lambda: sum(len(batch["action"]) for batch in loader)


@contextmanager
def lerobot_loaders(folder: Path, keys: list[str]) -> Iterator[Callable[..., int]]:
    prepare = [sys.executable, ROOT / "tests/wheel/lerobot_environment.py"]
    python = subprocess.check_output(prepare, text=True).strip()
    settings = {
        "keys": keys,
        "fps": FPS,
        "steps": STEPS,
        "deltas": DELTAS,
        "batch": BATCH,
        "batches": BATCHES,
    }
    command = [python, "-I", ROOT / "bench/in_lerobot/peer.py", folder, json.dumps(settings)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(
        command, env=os.environ | {"HF_HUB_OFFLINE": "1", "SVT_LOG": "1"}, **pipes
    ) as peer:

        def load(backend: str, as_uint8: bool, workers: int = 0) -> int:
            cores = sorted(os.sched_getaffinity(0))
            print(json.dumps([backend, as_uint8, workers, cores]), file=peer.stdin)
            return int(peer.stdout.readline())

        if peer.stdout.readline() != "ready\n":
            sys.exit("LeRobot could not record the data set")
        yield load


def bare_decoder(path: Path) -> Callable[[], None]:
    """Decodes as many frames as a batch has, from memory, into one array that it keeps."""
    library = ctypes.CDLL(ctypes.util.find_library("turbojpeg"))
    library.tjInitDecompress.restype = ctypes.c_void_p
    decoder = ctypes.c_void_p(library.tjInitDecompress())
    with tdstore.open(path, output="numpy") as store:
        files = store.get(store.ids, CAMERAS, decode=False)
    out = np.zeros((len(CAMERAS), 2 * BATCH, HEIGHT, WIDTH, 3), np.uint8)

    def decode() -> None:
        for camera, frames in zip(CAMERAS, out, strict=True):
            for frame, row in zip(
                frames, random.integers(STEPS * EPISODES, size=len(frames)), strict=True
            ):
                file, pixels = files[camera][row], ctypes.c_void_p(frame.ctypes.data)
                if library.tjDecompress2(
                    decoder, file, ctypes.c_ulong(len(file)), pixels, WIDTH, 0, HEIGHT, 0, 0
                ):
                    sys.exit("libjpeg-turbo could not decode a frame")

    return decode


def hdf5_loader(
    path: Path, arrays: dict[str, np.ndarray], compression: str | None
) -> Callable[[], object]:
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            chunks = (1, *array.shape[1:]) if name in CAMERAS else None
            file.create_dataset(
                name, data=array, chunks=chunks, compression=compression if chunks else None
            )
    file = h5py.File(path)
    columns = {name: file[name] for name in OFFSETS}

    def load() -> object:
        rows = random.integers(1, STEPS * EPISODES - 16, size=BATCH)
        return {
            name: np.stack([columns[name][row + steps.start : row + steps.stop] for row in rows])
            for name, steps in OFFSETS.items()
        }

    return load


def decibels(found: np.ndarray, truth: np.ndarray) -> str:
    error = np.mean((found.astype(np.float32) - truth) ** 2)
    return f"{10 * np.log10(255**2 / error):.1f} dB"


def bytes_under(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def main(folder: Path) -> None:
    arrays = {
        CAMERAS[0]: film(skimage.data.coffee(), 1),
        CAMERAS[1]: film(skimage.data.astronaut(), 4),
        "action": random.standard_normal((STEPS * EPISODES, 14), np.float32),
    }
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    jpeg = write_store(folder / "jpeg", arrays, jpeg=CAMERAS)
    with (
        tdstore.open(jpeg, output="numpy") as store,
        lerobot_loaders(folder, list(arrays)) as lerobot,
    ):
        stored = {
            "tdstore, raw": write_store(folder / "raw", arrays),
            "tdstore, zstd": write_store(folder / "zstd", arrays, compress=CAMERAS),
        }
        loaders = {"tdstore": our_loader(jpeg)} | {
            name: our_loader(path) for name, path in stored.items()
        }
        for name, compression in {"HDF5, raw": None, "HDF5, gzip": "gzip"}.items():
            stored[name] = folder / f"{compression}.hdf5"
            loaders[name] = hdf5_loader(stored[name], arrays, compression)
        loaders["LeRobot, torchcodec"] = partial(lerobot, "torchcodec", True)
        loaders["LeRobot, PyAV"] = partial(lerobot, "pyav", True)
        loaders["bare libjpeg-turbo"] = bare_decoder(jpeg)
        loaders["windows"] = tdstore.UniformSampler(store, BATCH, windows=OFFSETS).sample
        os.sync()
        use_cores(ALL_CORES[:1])
        title = "an item of 2 cameras x 2 frames and 16 actions"
        times = compare(f"{title}, one core", loaders, rounds=9)
        times.record("LeRobot", must=3, aim=8, per=BATCH)
        times.record("bare", must=1.15, aim=1.05, cost=True, per=BATCH)
        times.record(
            "bare",
            must=1.15,
            aim=1.05,
            cost=True,
            per=BATCH,
            ours="windows",
            title="a camera item from a sampler with `windows=`",
        )
        as_floats = {
            "tdstore": our_loader(jpeg, as_uint8=False),
            "LeRobot, torchcodec": partial(lerobot, "torchcodec", False),
        }
        compare("a camera item as float32, one core", as_floats, rounds=7).record(
            "LeRobot", per=BATCH
        )
        use_cores(ALL_CORES)
        in_parallel = {
            "tdstore": our_loader(jpeg, batches=BATCHES),
            "LeRobot, a worker for each core": partial(lerobot, "torchcodec", True, len(ALL_CORES)),
        }
        compare(f"a camera item as uint8, {len(ALL_CORES)} cores", in_parallel, rounds=5).record(
            "LeRobot", must=3, aim=8, per=BATCH * BATCHES
        )
        truth = arrays[CAMERAS[1]][:20]
        (video,) = (folder / "video" / "videos" / CAMERAS[1]).rglob("*.mp4")
        with av.open(video) as file:
            decoded = [
                frame.to_ndarray(format="rgb24")
                for frame, _ in zip(file.decode(video=0), truth, strict=False)
            ]
        lossy = {
            "tdstore": ("tdstore, JPEG 90", jpeg, decibels(store[:20][CAMERAS[1]], truth)),
            "LeRobot, torchcodec": (
                "LeRobot's AV1 video",
                folder / "video",
                decibels(np.stack(decoded), truth),
            ),
        }
    raw_bytes = sum(array.nbytes for array in arrays.values())
    exact = {name: (name, path, "exact") for name, path in stored.items()}
    for contender, (name, path, fidelity) in (lossy | exact).items():
        record_row(
            {
                "Stored as": name,
                "Size, of raw": f"{bytes_under(path) / raw_bytes:.1%}",
                "Fidelity": fidelity,
                "An item, one core": cells.duration(times[contender] / BATCH),
            }
        )


if __name__ == "__main__":
    run(main)
