"""Some of a store's rows."""

from typing import Any


class Subset:
    _native: Any
    store: Any

    def __init__(self, store: Any) -> None:
        raise NotImplementedError
