"""`save` and `load`: a state in one .npz file, with the learner that it belongs to.

The file holds no pickle. Its members are:

    format          the version of this layout
    class           such as "rotations.Squint"
    learner.<name>  each argument: numbers as they are; None and a function as those words
    state.<path>    each array of the state
    dtype.<path>    the name of its dtype, since .npy has none for bfloat16 or for random keys
"""

import dataclasses
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from matrix_online._backend.transforms import is_traced
from matrix_online._core.learner import Learner, read_state
from matrix_online._core.state import State
from matrix_online._inputs.arrays import in_double

FORMAT = 1

Members = dict[str, np.ndarray]
_FUNCTION = "a function"
# What zipfile and NumPy raise on bytes that they cannot make sense of.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


def save(path: str | os.PathLike[str], learner: Learner, state: State) -> None:
    """Writes the state, with the learner's class and arguments, to one .npz file.

    The file is replaced whole or not at all: if the process is killed, the old one is still there.
    No suffix is added to `path`.

    Examples:
        >>> import tempfile, matrix_online as mo
        >>> learner = mo.Squint(2, discount=0.9)
        >>> state, _ = mo.run(learner, 3 * [[[1, 0], [0, 0]]])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     mo.save(f"{folder}/state.npz", learner, state)
        ...     print(mo.load(f"{folder}/state.npz", learner).rounds)
        3
    """
    _check_learner(learner)
    if is_traced(learner, state):
        raise TypeError("save needs concrete values: call it outside jit, vmap and grad.")
    members = {"format": np.array(FORMAT), "class": np.array(_class_name(learner))}
    for field in _fields(learner):
        members |= _argument(f"learner.{field.name}", getattr(learner, field.name))
    for place, leaf in _leaves(read_state(learner, state)).items():
        members[f"state{place}"] = np.asarray(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        members[f"dtype{place}"] = np.array(str(leaf.dtype))
    _write(Path(path), members)


def load(path: str | os.PathLike[str], learner: Learner) -> State:
    """The state that `save` wrote, in the dtype that it was saved in.

    `learner` must be of the class and arguments that it was saved with, in the precision of the
    state. Only `method` may differ, and functions are not compared.

    Raises:
        ValueError: If the learner is another one, or the file is cut, damaged or not from `save`.

    Examples:
        >>> import tempfile, matrix_online as mo
        >>> learner = mo.Squint(2, discount=0.9)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     mo.save(f"{folder}/state.npz", learner, learner.init())
        ...     mo.load(f"{folder}/state.npz", mo.Squint(2))
        Traceback (most recent call last):
        ValueError: ...state.npz is from another Squint: discount is 0.9 there, and 1.0 here. ...
    """
    _check_learner(learner)
    members = _read(path)
    saved, given = str(members["class"]), _class_name(learner)
    if saved != given:
        raise ValueError(f"{path} was saved from the learner {saved}, not from {given}.")
    dtype = members["state.play"].dtype.newbyteorder("=")
    if differences := _differences(members, learner, np.finfo(dtype).dtype):
        raise ValueError(
            f"{path} is from another {given}: {'; '.join(differences)}. "
            "Build the learner with the arguments that it was saved with."
        )
    return _restore(path, members, jax.eval_shape(lambda: learner.init(dtype)))


def _check_learner(learner: Any) -> None:
    if not isinstance(learner, Learner):
        raise TypeError(
            f"learner must be a learner, such as Squint(dim); got {type(learner).__name__}. "
            "The calls are save(path, learner, state) and load(path, learner)."
        )


# The learner.


def _class_name(learner: Learner) -> str:
    """The public name. A class of the user's goes without its module, which may be `__main__`."""
    package, _, rest = type(learner).__module__.partition(".")
    space = rest.partition(".")[0]
    is_prefixed = package == "matrix_online" and space in ("rotations", "experimental")
    return f"{space}.{type(learner).__name__}" if is_prefixed else type(learner).__name__


def _fields(learner: Learner) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(learner) if field.name != "method"]


def _argument(name: str, value: Any) -> Members:
    """One member for a number or an array, and one for each part of a `Grid` or a range."""
    if callable(value):
        return {name: np.array(_FUNCTION)}
    if dataclasses.is_dataclass(value):
        parts = {f"{name}.{f.name}": getattr(value, f.name) for f in dataclasses.fields(value)}
    elif isinstance(value, Mapping):
        parts = {f"{name}[{key!r}]": part for key, part in value.items()}
    elif isinstance(value, tuple | list):
        parts = {f"{name}[{index}]": part for index, part in enumerate(value)}
    else:
        array = np.asarray("None" if value is None else value)
        if array.dtype == object:
            return {name: np.array(f"a {type(value).__name__}")}
        return {name: in_double(array) if array.dtype.kind == "V" else array}
    return {key: array for item in parts.items() for key, array in _argument(*item).items()}


def _differences(members: Members, learner: Learner, precision: np.dtype) -> list[str]:
    arguments: dict[str, Members] = {}
    for key, array in members.items():
        if key.startswith("learner."):
            part = key.removeprefix("learner.")
            arguments.setdefault(part.partition(".")[0].partition("[")[0], {})[part] = array

    differences = []
    for field in _fields(learner):
        here = _argument(field.name, getattr(learner, field.name))
        # An argument that the file does not name was added by a later release, with a default.
        there = arguments.pop(field.name, None) or _default(learner, field)
        if any(str(parts.get(field.name)) == _FUNCTION for parts in (here, there)):
            continue
        differences += [
            f"{part} is {_shown(there.get(part))} there, and {_shown(here.get(part))} here"
            for part in there | here
            if not _same(there.get(part), here.get(part), precision)
        ]
    return differences + [f"{name} is an argument there, but not here" for name in arguments]


def _default(learner: Learner, field: dataclasses.Field[Any]) -> Members:
    if field.default_factory is not dataclasses.MISSING:
        value = field.default_factory()
    elif field.default is not dataclasses.MISSING:
        value = field.default
    else:
        return {}
    convert = field.metadata.get("convert")
    return _argument(field.name, convert(field.name, value, learner) if convert else value)


def _same(a: np.ndarray | None, b: np.ndarray | None, precision: np.dtype) -> bool:
    """Numbers must agree in the state's precision, and arrays up to the rounding of making them."""
    if a is None or b is None or a.shape != b.shape:
        return False
    if a.dtype.kind not in "fc" or b.dtype.kind not in "fc":
        return bool(np.array_equal(a, b))
    if a.ndim == 0:
        narrow = np.promote_types(precision, np.complex64)
        with np.errstate(over="ignore"):
            return bool(a.astype(narrow) == b.astype(narrow))
    size = np.abs(a).max(initial=0) if a.ndim > 1 else np.abs(a)
    return bool((np.abs(a - b) <= 4 * np.finfo(precision).eps * size).all())


def _shown(array: np.ndarray | None) -> str:
    if array is None:
        return "not given"
    if array.ndim == 0:
        return str(array)
    return " ".join(np.array2string(array, threshold=16, separator=", ").split())


# The state.


def _leaves(state: State) -> dict[str, Any]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _restore(path: Any, members: Members, blank: State) -> State:
    """Fills in `blank`, which has the shapes and dtypes. A `Custom` learner's may have changed."""
    wanted = _leaves(blank)
    saved = {key.removeprefix("state") for key in members if key.startswith("state")}
    if odd := sorted(saved ^ set(wanted)):
        side = "the file" if odd[0] in saved else "the learner"
        raise ValueError(f"{path} does not fit this learner: only {side} has state{odd[0]}.")

    def restored(place: str, like: Any) -> jax.Array:
        array, dtype = members[f"state{place}"], str(members.get(f"dtype{place}"))
        shape = array.shape[:-1] if dtype.startswith("key") else array.shape
        if (dtype, shape) != (str(like.dtype), like.shape):
            raise ValueError(
                f"{path} does not fit this learner: state{place} is {dtype} of shape {shape} "
                f"there, and {like.dtype} of shape {like.shape} here."
            )
        if _is_key(like):
            kind = jax.random.key_impl(jnp.zeros_like(like))
            return jax.random.wrap_key_data(jnp.asarray(array), impl=kind)
        is_raw = array.dtype.kind == "V"
        return jax.device_put(array.view(like.dtype) if is_raw else array.astype(like.dtype))

    leaves = [restored(place, like) for place, like in wanted.items()]
    return jax.tree.unflatten(jax.tree.structure(blank), leaves)


# The file.


def _write(path: Path, members: Members) -> None:
    """Writes beside the target and then renames, which the system does in one step."""
    target = path.resolve()  # a symbolic link stays one
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder of {path} does not exist. Make it first.")
    draft = target.with_name(f".{uuid.uuid4().hex}.npz.part")
    try:
        with draft.open("xb") as file:
            if target.is_file():
                shutil.copymode(target, draft)
            np.savez(file, **members)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: str | os.PathLike[str]) -> Members:
    foreign = f"{path} is not a whole file from matrix_online.save"
    with open(path, "rb") as file:
        try:
            if damaged := zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile(f"{damaged} fails its checksum")
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                members = {name: np.asarray(archive[name]) for name in archive}
        except _DAMAGE as error:
            raise ValueError(f"{foreign}: it is cut, damaged or of another kind.") from error
    version = members.get("format")
    if version is None or version.shape or version.dtype.kind != "i":
        raise ValueError(f"{foreign}: it names no format.")
    if version > FORMAT:
        raise ValueError(
            f"{path} is in format {version}, and this release reads up to format {FORMAT}. "
            "Upgrade matrix_online."
        )
    play = members.get("state.play")
    if "class" not in members or play is None or play.dtype.kind not in "fc":
        raise ValueError(f"{foreign}: it holds no learner's state.")
    return members
