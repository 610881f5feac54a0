"""What an export to LeRobot and `tdstore.lerobot.Dataset` must agree on about a store's keys."""

from collections.abc import Mapping, Sequence
from typing import Any

_SMALLEST_CAMERA = 16


def imported_info(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """What an import kept of a LeRobot dataset's meta/info.json. It is empty for other stores."""
    return _dict_in(attrs, "lerobot")


def imported_feature(info: dict[str, Any], name: str) -> dict[str, Any]:
    return _dict_in(_dict_in(info, "features"), name)


def _dict_in(outer: Mapping[str, Any], name: str) -> dict[str, Any]:
    inner = outer.get(name)
    return inner if isinstance(inner, dict) else {}


def channel_axis(dtype: object, shape: Sequence[int], imported: dict[str, Any]) -> int:
    """Where a camera's row has its channels: -1 or -3, as in a JPEG key. It is 0 for other keys.

    An imported feature says whether it is a camera. Otherwise a small grid, such as MiniGrid's
    [7, 7, 3], is taken for numbers, which must be neither scaled nor compressed with loss.
    """
    if dtype != "uint8" or len(shape) != 3 or min(shape) < 1:
        return 0
    axis = -1 if shape[-1] in (1, 3) else -3 if shape[0] in (1, 3) else 0
    if "dtype" in imported:
        return axis if imported["dtype"] in ("image", "video") else 0
    return axis if min(channels_last(shape, axis)[:2]) >= _SMALLEST_CAMERA else 0


def channels_last(shape: Sequence[int], axis: int) -> list[int]:
    return [*shape[1:], shape[0]] if axis == -3 else [*shape]
