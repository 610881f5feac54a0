"""Importing this refuses a TorchRL that is missing or too old, before anything uses it."""

import re

_OLDEST = (0, 15)
_ADVICE = "run: pip install 'tdstore[torchrl]', or use tdstore.open, which needs no TorchRL"

try:
    import torchrl
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"tdstore.torchrl needs TorchRL ({error}); {_ADVICE}", name=error.name
    ) from None

_version = getattr(torchrl, "__version__", None) or ""
# A build from source may have no version, and is then given the benefit of the doubt.
if (_found := re.match(r"(\d+)\.(\d+)", _version)) and tuple(map(int, _found.groups())) < _OLDEST:
    raise ImportError(
        f"tdstore.torchrl needs TorchRL {_OLDEST[0]}.{_OLDEST[1]} or newer, but {_version} is "
        f"installed; {_ADVICE}"
    )
