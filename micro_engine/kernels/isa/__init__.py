"""The microkernels of each instruction set. A `Target` names the sets that its core has."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import get_type_hints

from micro_engine.kernels.isa.swar.armv6m import Armv6m
from micro_engine.kernels.isa.swar.armv7m import Armv7m
from micro_engine.kernels.isa.swar.rv32 import Rv32
from micro_engine.kernels.isa.thumb.helium.float_unit import HELIUM
from micro_engine.kernels.isa.thumb.vfp.scalar_unit import VFP
from micro_engine.kernels.layers.layer import Layer
from micro_engine.kernels.microkernel import AnyMicrokernel
from micro_engine.targets import Target

# For each set: its folder, and what the `microkernels` there take after the layer, where they are
# written once for several machines. Of candidates that cost the same, the first is chosen.
INSTRUCTION_SETS: dict[str, tuple[str, tuple[object, ...]]] = {
    "generic": ("generic", ()),
    "generic_gemm": ("generic.products", ()),
    "armv6m": ("swar", (Armv6m(),)),
    "armv7m": ("swar", (Armv7m(),)),
    "rv32": ("swar", (Rv32(),)),
    "dsp": ("thumb.dsp", ()),
    "vfp": ("thumb.vfp", (VFP,)),
    "helium": ("thumb.helium", ()),
    "helium_float": ("thumb.vfp", (HELIUM,)),
}


def microkernels(layer: Layer, target: Target) -> Iterator[AnyMicrokernel]:
    """All that the target has for the layer."""
    for name in target.instruction_sets:
        for kind, function in functions_of(name):
            if isinstance(layer, kind):
                yield from function(layer, *INSTRUCTION_SETS[name][1])


@cache
def functions_of(name: str) -> list[tuple[type, Callable[..., Iterable[AnyMicrokernel]]]]:
    """The set's functions `microkernels`, by the names of their files, and each one's kind of
    layer. A function whose annotation names another machine is left out."""
    folder, machines = INSTRUCTION_SETS[name]
    package, found = import_module(f"{__name__}.{folder}"), []
    for file in iter_modules(package.__path__):
        module = import_module(f"{package.__name__}.{file.name}")
        if function := getattr(module, "microkernels", None):
            kind, *wanted, _ = get_type_hints(function).values()
            if all(map(isinstance, machines, wanted)):
                found.append((kind, function))
    return found
