"""Saving and loading state as safetensors files, which hold no code to run.

Each array is stored under its path through the state, such as "model/0.weight", so a bare
`state_dict` is a file that PyTorch can read. The rest is JSON in the file's metadata.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from tinygrad_edu.creation import generator
from tinygrad_edu.op import Array
from tinygrad_edu.optim.interrupts import uninterrupted
from tinygrad_edu.tensor import Tensor, wrap

FORMAT_VERSION = "1"
_VERSION, _STRUCTURE = "tinygrad_edu.version", "tinygrad_edu.structure"


def get_rng_state() -> dict[str, Any]:
    """The state of the library's random numbers, to be saved with a checkpoint."""
    return dict(generator().bit_generator.state)


def set_rng_state(state: Mapping[str, Any]) -> None:
    """Makes the random numbers go on from where `get_rng_state` found them."""
    trial = np.random.PCG64()  # so that a state which fails halfway changes nothing
    try:
        trial.state = state  # type: ignore[assignment]
    except (TypeError, ValueError, KeyError, OverflowError) as error:
        raise ValueError("set_rng_state takes what tg.get_rng_state() returned.") from error
    generator().bit_generator.state = trial.state


@uninterrupted()
def save(state: Any, path: str | os.PathLike[str]) -> None:
    """Writes Tensors, arrays, numbers, strings and None, nested in dicts, lists and tuples.

    The file is replaced in one step: if the save fails or is killed, the old one is still whole.
    """
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"Call tg.save(state, path). The path here is a {type(path).__name__}.")
    arrays: dict[str, Array] = {}
    try:
        structure = json.dumps(_pack(state, (), arrays))
    except RecursionError:
        raise ValueError("This state contains itself, or is nested too deeply to save.") from None

    target = Path(os.path.realpath(path))  # a link stays a link
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: there is no folder {target.parent}.")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise OSError(f"Cannot save {path}: something is there that is not a writable file.")
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
        draft, ordinary = Path(folder, "draft"), Path(folder, "ordinary")
        try:
            save_file(arrays, draft, {_VERSION: FORMAT_VERSION, _STRUCTURE: structure})
            with safe_open(draft, "numpy"):  # never replace a file by one that will not load
                pass
        except SafetensorError as error:
            raise OSError(f"Could not save {path}, which is as it was: {error}") from None
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        ordinary.touch()  # shows which permissions a new file should have
        shutil.copymode(target if target.exists() else ordinary, draft)
        os.replace(draft, target)


def load(path: str | os.PathLike[str]) -> Any:
    """Reads what `save` wrote. Any other safetensors file gives a dict of Tensors."""
    open(path, "rb").close()  # Python says best why a file cannot be opened
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: _read(file, name, path) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(
            f"{path} is cut short, damaged or not a safetensors file ({error}). From PyTorch, "
            "write weights with safetensors.torch.save_file: torch.save's pickles are not read."
        ) from None
    if _VERSION not in metadata:
        return {name: wrap(array) for name, array in arrays.items()}
    if metadata[_VERSION] != FORMAT_VERSION:
        raise ValueError(
            f"{path} is in checkpoint format {metadata[_VERSION]!r}, and this tinygrad_edu reads "
            f"format {FORMAT_VERSION!r}. Upgrade it."
        )
    try:
        return _unpack(json.loads(metadata[_STRUCTURE]), arrays)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: its metadata does not fit its arrays.") from error


def _read(file: Any, name: str, path: str | os.PathLike[str]) -> Array:
    dtype = file.get_slice(name).get_dtype()
    if not dtype.startswith(("F16", "F32", "F64", "I", "U", "BOOL")):
        raise ValueError(f"{name} in {path} is {dtype}, which Tensors cannot hold. Use float32.")
    return file.get_tensor(name)


def _pack(value: Any, keys: tuple[Any, ...], arrays: dict[str, Array]) -> Any:
    """`value` as JSON data. Its arrays go into `arrays`, and their names stand in for them."""
    if isinstance(value, Tensor):
        trained = value.requires_grad and value.is_leaf
        name = _store(value.numpy(), keys, arrays)
        return {"tensor": name, "requires_grad": trained, "name": value.name}
    if isinstance(value, np.ndarray | np.number | np.bool_) and not np.ma.is_masked(value):
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {kind: _store(np.asarray(value), keys, arrays)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping):
        pairs = [[_pack(k, keys, arrays), _pack(v, (*keys, k), arrays)] for k, v in value.items()]
        return {"dict": pairs}
    if isinstance(value, list | tuple):
        items = [_pack(item, (*keys, i), arrays) for i, item in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    remedy = "its .state_dict()" if hasattr(value, "state_dict") else "arrays, numbers or strings"
    raise TypeError(f"Cannot save {_place(keys)}, a {type(value).__name__}. Save {remedy}.")


def _store(array: Array, keys: tuple[Any, ...], arrays: dict[str, Array]) -> str:
    if array.dtype.kind not in "fiub" or array.itemsize > 8:
        raise TypeError(f"Cannot save {_place(keys)}, of dtype {array.dtype}. Use .tolist().")
    name = "/".join(map(str, keys)) or "value"
    while name in arrays or name == "__metadata__":  # 1 and "1" are different keys
        name += "'"
    # safetensors copies the memory as it lies, so a transpose would come back scrambled.
    arrays[name] = np.asarray(array, order="C")
    return name


def _place(keys: tuple[Any, ...]) -> str:
    return "state" + "".join(f"[{key!r}]" for key in keys)


def _unpack(packed: Any, arrays: dict[str, Array]) -> Any:
    match packed:
        case {"tensor": stored, "requires_grad": trained, "name": name}:
            return wrap(arrays[stored]).requires_grad_(trained).named(name)
        case {"array": stored}:
            return arrays[stored]
        case {"scalar": stored}:
            return arrays[stored][()]
        case {"dict": pairs}:
            return {_unpack(key, arrays): _unpack(value, arrays) for key, value in pairs}
        case {"tuple": items}:
            return tuple(_unpack(item, arrays) for item in items)
        case list():
            return [_unpack(item, arrays) for item in packed]
        case dict():
            raise ValueError(f"unknown entry {packed}")
    return packed
