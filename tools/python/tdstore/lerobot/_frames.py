"""A store's rows in LeRobot's order and under its names."""

from typing import Any

import numpy as np
import numpy.typing as npt

from tdstore._convert import Key, key_names
from tdstore._errors import EmptyError, SchemaError
from tdstore._formats.lerobot_features import channel_axis, imported_feature, imported_info
from tdstore._store import Store
from tdstore._subset import Subset

Integers = npt.NDArray[np.int64]


class Frames:
    """The visible rows of the episodes that have ended, episode by episode.

    LeRobot calls such a row a frame, and its place in this order its index. Hidden steps split an
    episode, as they do in an export, so that no window reaches across them.
    """

    def __init__(self, store: Store, rows: Store | Subset) -> None:
        self.store = store
        self.schema: dict[str, tuple[Key, Any, tuple[int, ...]]] = {}
        for key, (dtype, shape) in (store.schema or {}).items():
            name = ".".join(key_names(key))
            if name in self.schema:
                raise SchemaError(f"two keys of {store.path} have the name {name!r}; rename one")
            self.schema[name] = key, dtype, shape
        if "task" in self.schema and self.schema["task"][1] is not None:
            raise SchemaError(f"the key 'task' of {store.path} must be text; rename that key")
        self.imported = imported_info(store.attrs)
        # Of each camera, counted from the end.
        self.channel_axes = {
            name: axis
            for name, (_, dtype, shape) in self.schema.items()
            if (axis := channel_axis(dtype, shape, imported_feature(self.imported, name)))
        }
        listed = store.episodes if self.schema else []
        ended = [episode.id for episode in listed if episode.ended]
        ids = np.asarray(rows.subset(episodes=ended).ids) if ended else np.empty(0, np.int64)
        if len(ids) == 0:
            raise EmptyError(
                f"{store.path} has no visible episode that has ended; record one first"
            )
        episodes, steps = map(np.asarray, store.locate(ids))
        order = np.argsort(episodes, kind="stable")
        self.ids: Integers = ids[order]
        is_new = (np.diff(episodes[order]) != 0) | (np.diff(steps[order]) != 1)
        # The indices at which episodes start, and then the number of frames.
        self.bounds: Integers = np.flatnonzero(np.r_[True, is_new, True])
        self.episode_numbers: Integers = (
            np.ravel(self.read("episode_index", self.bounds[:-1]))
            if "episode_index" in self.schema
            else np.searchsorted([e.id for e in listed], episodes[order][self.bounds[:-1]])
        )

    def read(self, name: str, indices: Integers) -> Any:
        """One key of these frames, in the shape of the indices."""
        key = self.schema[name][0]
        value: Any = self.store.get(self.ids[indices], [key], keep_shape=True)
        for part in key_names(key):
            value = value[part]
        return value

    def read_camera(self, name: str, indices: Integers, as_uint8: bool) -> Any:
        """The same, with each image's channels first, and as uint8 or as floats from 0 to 1."""
        keys = [key_names(self.schema[name][0])]
        images = self.store._native.get_channels_first(self.ids[indices], keys, as_uint8)
        if images is not None:
            return images
        images = np.moveaxis(self.read(name, indices), self.channel_axes[name], -3)
        images = np.ascontiguousarray(images)
        return images if as_uint8 else images / np.float32(255)

    def episodes_of(self, indices: Integers) -> Integers:
        """For each frame, the place in `bounds` at which its episode starts."""
        return np.searchsorted(self.bounds, indices, side="right") - 1
