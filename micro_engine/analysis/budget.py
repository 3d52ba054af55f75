"""The sizes and costs of a compiled model, which `compile --json` gives to scripts."""

from dataclasses import asdict
from typing import Any

from micro_engine.analysis.inspection import node_macs
from micro_engine.compiler import Model
from micro_engine.errors import Error
from micro_engine.limits import flash_bytes, ram_bytes


def budget(model: Model) -> dict[str, Any]:
    """docs/commands.md explains each member. Nothing is run."""
    program = model._program
    return {
        "name": model.name,
        "target": model.target,
        "arena_bytes": model.arena_bytes,
        "fast_arena_bytes": model.fast_arena_bytes,
        "state_bytes": model.state_bytes,
        "stack_bytes": program.stack_bytes,
        "ram_bytes": ram_bytes(program),
        "image_bytes": len(model.image),
        "flash_bytes": _flash_bytes(model),
        "macs": sum(map(node_macs, model._graph.nodes)),
        "estimated_cycles": program.cycles if program.target.core else None,
        "inputs": list(map(asdict, model.inputs)),
        "outputs": list(map(asdict, model.outputs)),
    }


def _flash_bytes(model: Model) -> int | None:
    """It takes a core and a build, and `compile` must work without a C compiler."""
    try:
        return flash_bytes(model._program, model.image)
    except Error:
        return None
