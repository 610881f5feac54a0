"""The player: a stretch of steps with its plots, and one step with its frames and its values."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tdstore import _native
from tdstore._errors import EvictedError, OutOfRangeError
from tdstore._view.episodes import RECORD, columns_of, table_row
from tdstore._view.keys import Key
from tdstore._view.replies import (
    EXACT_BELOW,
    Picture,
    Reply,
    exact,
    packed,
    real,
    shortened,
    value_text,
)

EPISODE_STRETCH = 1 << 15  # an Atari episode has up to 27,000 steps
ROW_STRETCH = 1000  # without episodes
_MOST_CAMERAS = 8
_MOST_FRAMES = 16
_MOST_PIXELS = 6_000_000  # of all cameras together
_LONGEST_SIDE = 8192
_MOST_PLOTS = 24
_MOST_LINES = 24
_MOST_POINTS = 1024
_MOST_PLOT_BYTES = 32 << 20  # that are read for one plot
_MOST_TEXTS = 24
_MOST_ELEMENTS = 256
_LONGEST_TEXT = 20_000
_LARGEST_ROW_BYTES = 64 << 20
_SMALLEST_LOSSY_PIXELS = 200 * 200

Rows = NDArray[np.int64]


class Player:
    """Each key is shown in one way: as a camera, as a plot or as text."""

    def __init__(self, look: _native.Look, keys: list[Key]) -> None:
        self._look = look
        of_steps = [key for key in keys if key.by_row or (key.is_value and not key.shape)]
        cameras: list[Key] = []
        plots: list[Key] = []
        texts: list[Key] = []
        for key in of_steps:
            if key.elements == 0 or (key.item_bytes or 0) > _LARGEST_ROW_BYTES:
                continue
            is_plot = key.has_numbers and key.item_bytes is not None
            (cameras if key.image else plots if is_plot else texts).append(key)
        self._cameras = cameras[:_MOST_CAMERAS]
        self._plots = sorted(plots, key=_place_among_plots)[:_MOST_PLOTS]
        self._texts = texts[:_MOST_TEXTS]
        self._more_keys = len(of_steps) - len(self._cameras + self._plots + self._texts)

    def episode(self, episode: int, step: int) -> Reply:
        found = self._look.episode(episode)
        if found is None and episode < self._look.ids()[0]:
            raise EvictedError(f"episode {episode} has been evicted")
        if found is None:
            raise OutOfRangeError(
                f"there is no episode {episode}; an episode's id is that of its first row"
            )
        records, rows = np.frombuffer(found[0], RECORD), np.frombuffer(found[1], np.int64)
        first = int(records["first_step"][0]) + int(records["length"][0]) - len(rows)
        steps = range(first, first + len(rows))
        shown = _stretch_around(step, steps, EPISODE_STRETCH)
        rows = rows[shown.start - first : shown.stop - first]
        return self._stretch(steps, shown, rows) | {"episode": table_row(columns_of(records), 0)}

    def around_row(self, row: int) -> Reply:
        """The row's episode, if there are episodes. Otherwise the rows' ids serve as steps."""
        steps = range(*self._look.ids())
        if self._look.has_episodes():
            episode = self._look.episode_of(row)
            if (found := self._look.episode(episode)) is None:
                raise EvictedError(f"row {row} has been evicted")
            record, rows = np.frombuffer(found[0], RECORD)[0], np.frombuffer(found[1], np.int64)
            steps_from_row = len(rows) - np.searchsorted(rows, row)
            step = int(record["first_step"] + record["length"] - steps_from_row)
            return {"is_at": {"episode": episode, "step": step}}
        if not steps:
            raise OutOfRangeError("there are no rows yet")
        shown = _stretch_around(row, steps, ROW_STRETCH)
        return self._stretch(steps, shown, np.arange(shown.start, shown.stop)) | {"episode": None}

    def step(self, row: int, *, is_playing: bool) -> Reply:
        """A late key that has not been filled is None."""
        shown: Reply = {key.label: self._picture(key, row, is_playing) for key in self._cameras}
        for key in self._plots:
            shown[key.label] = self._readings(key, row)
        for key in self._texts:
            text = self._look.text(key.number, row, _MOST_ELEMENTS)
            as_text = value_text if key.is_value else shortened
            shown[key.label] = text and as_text(text, _LONGEST_TEXT)
        return {"values": list(shown.items())}

    def _stretch(self, steps: range, shown: range, rows: Rows) -> Reply:
        # A writer may evict the oldest rows meanwhile. Each loss doubles the head start on it.
        lead, key_count = 1, self._look.key_count()
        while True:
            try:
                plots = [self._plot(key, rows) for key in self._plots]
                break
            except EvictedError:
                self._look.refresh()
                lost = int(np.searchsorted(rows, self._look.ids()[0] + lead))
                if lost == len(rows) or self._look.key_count() != key_count:
                    raise
                rows, shown, lead = rows[lost:], shown[lost:], 2 * lead
                steps = range(shown.start, steps.stop)
        is_hidden = np.isin(rows, self._look.hidden_among(int(rows[0]), int(rows[-1]) + 1))
        return {
            "steps": [steps.start, steps.stop],
            "first": shown.start,
            "rows": packed(rows),
            "hidden": _runs(is_hidden),
            "cameras": [key.heading() | self._tiling(key) for key in self._cameras],
            "plots": plots,
            "texts": [key.heading() for key in self._texts],
            "more_keys": self._more_keys,
        }

    def _numbers(self, key: Key, rows: Rows) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        lines = min(key.elements, _MOST_LINES)
        values, is_filled = self._look.numbers(key.number, rows.tobytes(), lines)
        return np.frombuffer(values).reshape(-1, lines), np.frombuffer(is_filled, bool)

    def _readings(self, key: Key, row: int) -> list[float | str] | None:
        (values,), (is_filled,) = self._numbers(key, np.array([row]))
        if not is_filled:
            return None
        if key.is_whole and np.abs(values).max() >= EXACT_BELOW:  # only the text has every digit
            text = self._look.text(key.number, row, _MOST_LINES) or ""
            return [exact(int(digits)) for digits in re.findall(r"-?\d+", text)]
        return list(map(real, values))

    def _plot(self, key: Key, rows: Rows) -> Reply:
        """Where steps share a point, their lowest and highest values stand for them."""
        stride = math.ceil(len(rows) * (key.item_bytes or 1) / _MOST_PLOT_BYTES)
        values, is_filled = self._numbers(key, rows[::stride])
        is_finite = np.isfinite(values)
        is_bad = np.asarray(~is_finite.all(axis=1))
        values = np.where(is_finite & is_filled[:, None], values, np.nan)
        steps_to_a_point: float = stride
        if len(values) > _MOST_POINTS:
            size = math.ceil(2 * len(values) / _MOST_POINTS)
            starts = np.arange(0, len(values), size)
            ends = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
            values = np.stack(ends, 1).reshape(-1, values.shape[1])
            steps_to_a_point *= size / 2
        return key.heading() | {
            "lines": values.shape[1],
            "elements": key.elements,
            "is_whole": key.is_whole,
            "stride": stride,
            "steps_to_a_point": steps_to_a_point,
            "values": packed(values),
            "bad": [[start * stride, stop * stride] for start, stop in _runs(is_bad)],
        }

    def _tiling(self, key: Key) -> dict[str, int]:
        """A stack of frames is one picture. Of a large picture, every `stride`-th pixel is sent."""
        assert key.image
        frames, height, width = key.image
        frames = min(frames, _MOST_FRAMES)
        across = frames if frames <= 3 else math.ceil(math.sqrt(frames))
        height, width = height * math.ceil(frames / across), width * across
        excess = math.sqrt(height * width * len(self._cameras) / _MOST_PIXELS)
        stride = math.ceil(max(excess, height / _LONGEST_SIDE, width / _LONGEST_SIDE))
        sizes = {"height": math.ceil(height / stride), "width": math.ceil(width / stride)}
        return sizes | {
            "frames": frames,
            "all_frames": key.image[0],
            "across": across,
            "stride": stride,
        }

    def _picture(self, key: Key, row: int, is_playing: bool) -> Picture | None:
        assert key.image
        if (drawn := self._look.frames(key.number, row)) is None:
            return None
        tiling = self._tiling(key)
        frames = np.frombuffer(drawn, np.uint8).reshape(*key.image, 3)[: tiling["frames"]]
        if missing := -len(frames) % tiling["across"]:
            frames = np.concatenate([frames, np.zeros_like(frames[:missing])])
        grid = frames.reshape(-1, tiling["across"], *frames.shape[1:]).swapaxes(1, 2)
        pixels = grid.reshape(-1, tiling["across"] * key.image[2], 3)
        pixels = pixels[:: tiling["stride"], :: tiling["stride"]]
        return Picture(pixels, not is_playing or pixels.size // 3 < _SMALLEST_LOSSY_PIXELS)


def _place_among_plots(key: Key) -> tuple[bool, bool, bool]:
    name = key.name.casefold()
    return "reward" not in name, "action" not in name, key.type == "bool"


def _stretch_around(step: int, steps: range, size: int) -> range:
    start = min(max(step, steps.start), steps.stop - 1) // size * size
    return range(max(start, steps.start), min(start + size, steps.stop))


def _runs(flags: NDArray[np.bool_]) -> Any:
    """The start and the stop of each run of true flags. Those that one point covers are joined."""
    size = math.ceil(len(flags) / _MOST_POINTS)
    coarse = np.logical_or.reduceat(flags, np.arange(0, len(flags), size))
    edges = np.flatnonzero(np.diff(coarse, prepend=False, append=False))
    return np.minimum(edges * size, len(flags)).reshape(-1, 2).tolist()
