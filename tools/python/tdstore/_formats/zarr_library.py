"""What differs between releases 2 and 3 of the zarr library."""

from pathlib import Path
from typing import Any

import zarr

IS_RELEASE_2 = zarr.__version__.startswith("2.")


def store_at(folder: Path) -> Any:
    """Given a plain string, the library would look for an address in it."""
    stores: Any = zarr.storage
    return stores.DirectoryStore(str(folder)) if IS_RELEASE_2 else stores.LocalStore(folder)
