"""MP4 files, by PyAV."""

import os
import weakref
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from tdstore._dtypes import NDArray
from tdstore._errors import CorruptError
from tdstore._formats.failures import reading, shown
from tdstore._formats.sinks import Plan

_USUAL_FPS = 30
_MOST_SKIPPED_FRAMES = 30  # past which seeking is quicker than decoding


def _open(path: Path, mode: Any) -> Any:
    """The format is named, since FFmpeg would follow a playlist to other files or addresses."""
    return av.open(f"file:{path}", mode, format="mp4")


_inherited: list[Any] = []


def _close_in(process: int, container: Any, members: dict[str, Any]) -> None:
    if os.getpid() == process:
        container.close()
    else:
        _inherited.append(members)  # a decoded frame may have threads too


def _closer(owner: object, container: Any) -> Callable[[], object]:
    """Closes the container when it is called, or else when its owner goes.

    An open container is part of a cycle, so only the garbage collector would free it. That may
    happen in a forked worker, which would wait for good for the codec's threads. So a worker keeps
    what it inherits.
    """
    return weakref.finalize(owner, _close_in, os.getpid(), container, vars(owner))


def frame_shape(path: Path) -> tuple[int, int, int]:
    with reading(path), _open(path, "r") as container:
        stream = container.streams.video[0]
        return stream.height, stream.width, 3


class Frames:
    """Finds frames by their times. It is fastest when they are asked for in order."""

    def __init__(self, fps: float) -> None:
        self._period = 1 / fps
        self._path: Path | None = None
        self._container: Any = None
        self._close: Callable[[], object] = lambda: None
        self._decoded: Iterator[Any] = iter(())
        self._frame: Any = None

    def at(self, path: Path, seconds: float) -> NDArray:
        with reading(path):
            if path != self._path:
                self._path = self._frame = None
                self._close()
                self._container = _open(path, "r")
                self._close = _closer(self, self._container)
                self._container.streams.video[0].thread_type = "AUTO"
                self._path = path
            earliest = seconds - self._period / 2
            ahead = -1 if self._frame is None else (seconds - self._frame.time) / self._period
            if not -0.5 <= ahead <= _MOST_SKIPPED_FRAMES:
                stream = self._container.streams.video[0]
                self._container.seek(int(max(earliest, 0) / stream.time_base), stream=stream)
                self._decoded = self._container.decode(stream)
                self._frame = next(self._decoded, None)
            while self._frame is not None and self._frame.time < earliest:
                self._frame = next(self._decoded, None)
            if self._frame is None or self._frame.time > earliest + self._period:
                raise CorruptError(
                    f"{shown(path)} has no frame at {seconds:.3f} s; it is cut short, or does not "
                    "belong to these rows"
                )
            pixels: NDArray = self._frame.to_ndarray(format="rgb24")
            return pixels


class Video:
    """An H.264 file that is being written."""

    def __init__(self, path: Path, height: int, width: int, fps: float, *, seeks: bool) -> None:
        """With `seeks`, every second frame is a key frame, so that a loader can start anywhere."""
        self.frames = 0
        self.pixel_format = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        self._container = _open(path, "w")
        self._close = _closer(self, self._container)
        options = {"crf": "18", "preset": "veryfast"} | ({"g": "2", "bf": "0"} if seeks else {})
        rate = Fraction(fps).limit_denominator(10_000)
        self._stream = self._container.add_stream("h264", rate, options=options)
        self._stream.height, self._stream.width = height, width
        self._stream.pix_fmt = self.pixel_format

    def add(self, frames: NDArray) -> None:
        """They are uint8, with three channels last."""
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = self.frames
            self._container.mux(self._stream.encode(frame))
            self.frames += 1

    def close(self) -> None:
        self._container.mux(self._stream.encode())
        self._close()
        del self._stream  # which holds the codec


class Writer:
    """For `tdstore show --video`, which gives one key."""

    def __init__(self, plan: Plan) -> None:
        height, width, _ = plan.keys[0].shape
        self._video = Video(plan.path, height, width, plan.frame_rate() or _USUAL_FPS, seeks=False)

    def write(self, rows: int, columns: list[Any]) -> None:
        self._video.add(columns[0])

    def finish(self) -> list[str]:
        self._video.close()
        return []
