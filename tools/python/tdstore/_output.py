"""What a handle's reads give. The extension has the same seam, in bindings/output.h."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeAlias

from tdstore import _numpy_output
from tdstore._dtypes import NDArray

OutputName: TypeAlias = Literal["torch", "numpy"]
# A TensorDict, or with output="numpy" a nested dict of arrays.
Batch: TypeAlias = Any
# A torch.Tensor, or with output="numpy" a numpy.ndarray.
Array: TypeAlias = Any


class Output(Protocol):
    """Each output is a module with these functions, and with those that the extension calls."""

    def dtype(self, name: str) -> Any: ...
    def shape(self, sizes: Sequence[int]) -> Any: ...
    def array(self, bits: NDArray, dtype_name: str) -> Array: ...
    def group(self, entries: dict[str, Any], batch_size: Sequence[int]) -> Batch: ...
    def stack(self, rows: list[Batch]) -> Batch: ...


def output_of(name: OutputName) -> Output:
    if name == "numpy":
        return _numpy_output
    from tdstore._torch import output

    return output
