"""Read a pickle of plain data and NumPy arrays without running anything that it names."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


class _Dtype:
    """A pickled dtype, kept to its code and byte order: NumPy's own unpickling trusts the rest of the state."""

    def __init__(self, code: str, *_flags: object) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufSUO":
            raise pickle.UnpicklingError(f"it holds an array of type {code}")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class PickledArray:
    """Stands in for an array while its pickled state arrives. `np.asarray` gives the array."""

    def __init__(self, *_placeholders: object) -> None:
        self.array: np.ndarray = np.empty(0)

    def __setstate__(self, state: tuple) -> None:
        _version, shape, dtype, fortran, content = state
        if isinstance(content, list):
            self.array = np.fromiter(content, object).reshape(shape)
        else:
            self.array = _from_buffer(content, dtype, shape, "F" if fortran else "C")

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __iter__(self) -> Any:
        return iter(self.array)


def _from_buffer(content: bytes | str, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> np.ndarray:
    buffer = _to_bytes(content) if isinstance(content, str) else content  # Python 2 wrote bytes as strings
    return np.frombuffer(buffer, dtype.dtype).reshape(shape, order=order)


def _scalar(dtype: _Dtype, content: bytes | str) -> object:
    return _from_buffer(content, dtype, (), "C").item()


def _to_bytes(text: str = "", _encoding: str = "latin1") -> bytes:
    return text.encode("latin1")


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): PickledArray,
    ("numpy.core.multiarray", "_reconstruct"): PickledArray,
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _to_bytes,
    ("__builtin__", "bytes"): _to_bytes,
    ("detectron2.structures.boxes", "BoxMode"): int,
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy._core", "numpy.core"), name
        if key not in _STAND_INS:
            raise pickle.UnpicklingError(f"it holds pickled code ({module}.{name}), which is never run")
        return _STAND_INS[key]


def load_data_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _DataUnpickler(file, encoding="latin1").load()
