"""The version of what users keep beside a store's own files: sampler states, adapters' records."""

from collections.abc import Mapping
from typing import Any

from tdstore._convert import integer
from tdstore._errors import UnsupportedError

VERSION = 1


def check_version(saved: Mapping[str, Any], what: str) -> None:
    """A record without a version is another library's, or empty."""
    version = integer(saved.get("version", VERSION), f"the version of {what}")
    if version > VERSION:
        raise UnsupportedError(
            f"{what} has version {version}, and this release reads up to {VERSION}; upgrade tdstore"
        )
