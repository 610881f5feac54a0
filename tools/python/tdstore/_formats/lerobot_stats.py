"""The figures that a LeRobot dataset keeps of each feature, for each episode and for all."""

from typing import Any

import numpy as np

from tdstore._dtypes import NDArray

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_MOST_KEPT_VALUES = 1 << 21
_SAMPLED_SIDE = 100


class NumberStats:
    """For each element. The quantiles of a long run of rows come from a random sample of it."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._count = 0
        self._random: np.random.Generator | None = None
        self._kept = bytearray()

    @np.errstate(all="ignore")  # the export has a warning of its own for NaN
    def add(self, rows: NDArray) -> None:
        values = rows.astype(np.float64).reshape(len(rows), *rows.shape[1:] or [1])
        if not self._count:
            # Sums are taken from the first row, so that a large mean does not swallow the variance.
            self._origin = self._least = self._most = values[0]
            self._sum = self._squares = np.zeros_like(values[0])
        self._least = np.minimum(self._least, values.min(0))
        self._most = np.maximum(self._most, values.max(0))
        self._sum = self._sum + (values - self._origin).sum(0)
        self._squares = self._squares + np.square(values - self._origin).sum(0)
        share = _MOST_KEPT_VALUES / max(self._rows * self._origin.size, 1)
        if share < 1:
            self._random = self._random or np.random.default_rng(0)
            values = values[self._random.random(len(values)) < share]
        self._kept += values.tobytes()
        self._count += len(rows)

    @np.errstate(all="ignore")
    def result(self) -> dict[str, Any]:
        shift = self._sum / self._count
        kept = np.frombuffer(self._kept).reshape(-1, *self._origin.shape)
        kept = kept if len(kept) else self._origin[None]
        quantiles = np.quantile(kept, [*_QUANTILES.values()], axis=0).tolist()
        return {
            "min": self._least.tolist(),
            "max": self._most.tolist(),
            "mean": (self._origin + shift).tolist(),
            "std": np.sqrt(np.maximum(self._squares / self._count - shift**2, 0)).tolist(),
            "count": [self._count],
            **dict(zip(_QUANTILES, quantiles, strict=True)),
        }


class CameraStats:
    """For each channel, from 0 to 1. Like LeRobot, it takes a grid of a large frame's pixels."""

    def __init__(self, rows: int) -> None:
        self._count = 0
        self._histograms = np.zeros((3, 256), np.int64)

    def add(self, rows: NDArray) -> None:
        step = max(min(rows.shape[1:3]) // _SAMPLED_SIDE, 1)
        for channel, histogram in enumerate(self._histograms):
            histogram += np.bincount(rows[:, ::step, ::step, channel].ravel(), minlength=256)
        self._count += len(rows)

    def result(self) -> dict[str, Any]:
        levels = np.arange(256) / 255
        shares = self._histograms / self._histograms.sum(1, keepdims=True)
        mean = shares @ levels
        figures = {
            "min": levels[(shares > 0).argmax(1)],
            "max": levels[::-1][(shares[:, ::-1] > 0).argmax(1)],
            "mean": mean,
            "std": np.sqrt((shares * np.square(levels - mean[:, None])).sum(1)),
            **{name: levels[(shares.cumsum(1) >= q).argmax(1)] for name, q in _QUANTILES.items()},
        }
        lists = {name: values.reshape(3, 1, 1).tolist() for name, values in figures.items()}
        return lists | {"count": [self._count]}
