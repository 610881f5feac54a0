"""The extension reads NumPy's memory itself when that is safe, and converts when it is not."""

import numpy as np
import pytest

import tdstore


def unaligned(array):
    shifted = np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1)
    return shifted.reshape(array.shape)


LAYOUTS = {
    "plain": lambda array: array,
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[::-1],
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "broadcast": lambda array: np.broadcast_to(array[1], array.shape),
    "empty": lambda array: array[:, :0],
    "scalar": lambda array: array[1, 2],
    "no dimensions": lambda array: array[1, 2, ...],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_dtype_keeps_its_values(layout):
    grid = np.arange(6).reshape(2, 3)
    row = {f"x{i}": LAYOUTS[layout](grid.astype(code)) for i, code in enumerate("?bBhHiIlLqefdFD")}
    with tdstore.temporary(2) as store:
        store.add(row)
        stored = store[0]
    for key, value in row.items():
        assert stored[key].numpy().dtype == value.dtype.newbyteorder("=")
        assert stored[key].tolist() == value.tolist()


@pytest.mark.parametrize("dtype", ["m8[s]", "M8[s]", "g", "i4,i4"])
def test_what_only_has_the_size_of_a_number_is_refused(dtype):
    with tdstore.temporary(2) as store:
        for value in (np.zeros(2, dtype), np.zeros(2, dtype)[0]):
            with pytest.raises(tdstore.SchemaError, match="'x'"):
                store.add({"x": value})
