"""The constants that `--input-value` puts in the places of inputs."""

from collections.abc import Mapping, Sequence

import numpy as np
import numpy.typing as npt

from micro_engine.errors import about, require
from micro_engine.graph.element_type import ElementType
from micro_engine.graph.graph import Port, Tensor
from micro_engine.graph.types import Array, TensorType
from micro_engine.graph.verifier import check_constant_bytes


def pin(inputs: Sequence[Port], values: Mapping[str, npt.ArrayLike]) -> tuple[Port, ...]:
    """`inputs`, with a constant for each that `values` names."""
    tensors = dict(inputs)
    for name, given in values.items():
        known = ", ".join(repr(port.name) for port in inputs)
        require(name in tensors, f"it has no input named {name!r} for --input-value, only {known}")
        count = sum(port.name == name for port in inputs)
        require(count == 1, f"--input-value cannot tell apart its {count} inputs named {name!r}")
        with about(f"--input-value {name}"):
            type_ = tensors[name].type
            tensors[name] = Tensor(name, type_, _stored(np.asarray(given), type_))
    return tuple(
        port._replace(tensor=tensors[port.name]) if port.name in values else port for port in inputs
    )


def unpinned(inputs: Sequence[Port]) -> tuple[Port, ...]:
    return tuple(port for port in inputs if port.tensor.data is None)


def _stored(real: Array, type_: TensorType) -> Array:
    """One number fills the tensor. A quantised input takes real values."""
    require(
        real.size in (1, type_.size),
        f"the input is {type_}, so give one number or {type_.size}, and not {real.size}",
    )
    check_constant_bytes(type_.bytes)
    with np.errstate(all="ignore"):
        stored = ElementType.of(type_).store(real).astype(type_.dtype)
        if type_.quantization:
            fits = np.abs(stored.astype(float) - type_.zero_point - real / type_.scale) <= 1
        else:
            fits = (
                np.isinf(stored) == np.isinf(real) if stored.dtype.kind == "f" else stored == real
            )
    require(
        np.all(fits), f"the input is {type_}, which cannot hold {real.ravel()[np.argmin(fits)]}"
    )
    return np.broadcast_to(stored.ravel(), type_.size).reshape(type_.shape).copy()
