"""Whether firmware that was built with one image can run another."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from micro_engine.errors import Error, about
from micro_engine.graph import Port
from micro_engine.image.reader import Image, TensorInfo
from micro_engine.importers import read_model
from micro_engine.program import Program, signature


def check_compatible(program: Program, shipped: Path) -> None:
    """Raises unless `program` fits the kernels, memory, inputs and outputs of `shipped`."""
    with about(str(shipped)):
        old = Image(read_model(shipped))
    reasons = [
        *_ports("input", program.inputs, old.inputs),
        *_ports("output", program.outputs, old.outputs),
        *_arena(program, old),
        *_memory("state", program.state_bytes, old.description.state_bytes),
        *_kernels(program, old),
    ]
    if reasons:
        lines = "".join(f"\n  {reason}" for reason in reasons)
        raise Error(
            f"firmware that was built with {shipped} cannot run it:{lines}\n"
            "Compile both with --updatable, the same other options and the same micro-engine."
        )


def _ports(kind: str, new: Sequence[Port], old: Sequence[TensorInfo]) -> Iterator[str]:
    if len(new) != len(old):
        yield f"it has {len(new)} {kind}s, and the firmware expects {len(old)}"
        return
    for index, ((_, tensor), info) in enumerate(zip(new, old, strict=True)):
        if (tensor.dtype, tensor.shape) != (info.dtype, info.shape):
            expected = f"{info.dtype}{list(info.shape)}"
            yield f"{kind} {index} is {tensor.type}, and the firmware expects {expected}"
    names, old_names = [port.name for port in new], [info.name for info in old]
    if names != old_names and sorted(names) == sorted(old_names):
        yield f"its {kind}s come in the order {names}, and the firmware expects {old_names}"


def _arena(program: Program, old: Image) -> Iterator[str]:
    """Firmware whose arena is split may have a buffer for each part."""
    whole, fast = old.description.arena_bytes, old.description.fast_arena_bytes
    if fast:
        yield from _memory("fast arena", program.fast_arena_bytes, fast)
        yield from _memory("slow arena", program.slow_arena_bytes, whole - fast)
    else:
        yield from _memory("arena", program.arena_bytes, whole)


def _memory(kind: str, needed: int, reserved: int) -> Iterator[str]:
    if needed > reserved:
        yield f"it needs {needed} bytes of {kind}, and the firmware has {reserved}"


def _kernels(program: Program, old: Image) -> Iterator[str]:
    linked = {tuple(info.signature) for info in old.records("kernel_infos", "me_kernel_info")}
    missing = [kernel for kernel in program.kernels if signature(kernel) not in linked]
    target = old.text(old.description.target)
    if missing and target != program.target.name:
        yield f"it is for {program.target.name}, and the firmware for {target}"
    for kernel in missing:
        step = next(step for step in program.steps if step.kernel == kernel)
        user = step.origins[0] if step.origins else repr(step.name)
        yield f"{user} needs the kernel {program.kernel_name(step)}, which is not linked"
