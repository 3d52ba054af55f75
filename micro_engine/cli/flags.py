"""The flags of `compile`, which every command that compiles shares."""

import functools
import inspect
import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from micro_engine.errors import Error, require

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="The model file.")]
Keywords = dict[str, Any]  # for `me.compile`; a flag that was not given is absent

# The flags that say how to read a model, which `inspect` and `quantize` have too.
InputShapes = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=1,49,10", help="The shape of an input that leaves sizes open."),
]
InputValues = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=16000", help="Pin an input to a constant, and drop it."),
]
ArrayName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The model to take from C that holds several.")
]
Outputs = Annotated[
    list[str] | None, typer.Option(metavar="NAME,...", help="Cut the model at these tensors.")
]
Plugins = Annotated[
    list[Path] | None, typer.Option(metavar="FILE.py", help="Run a file that defines operators.")
]
ChannelsLast = Annotated[
    bool, typer.Option("--channels-last", help="Make an ONNX model's inputs and outputs NHWC.")
]
States = Annotated[
    list[str] | None,
    typer.Option(metavar="OUTPUT=INPUT", help="Keep an output as state, and feed it back."),
]

Pipeline = Annotated[
    Path | None,
    typer.Option(metavar="FILE.toml", help="Add steps from the sensor, and on to the answer."),
]


class _Optimize(StrEnum):
    speed = "speed"
    ram = "ram"
    flash = "flash"


class _Weights(StrEnum):
    bfloat16 = "bfloat16"
    float16 = "float16"
    int8 = "int8"


class _EdgeType(StrEnum):
    int8 = "int8"
    uint8 = "uint8"
    int16 = "int16"


class _DenseScales(StrEnum):
    double = "double"
    float32 = "float32"


def _keywords(
    target: Annotated[str | None, typer.Option(help="A core; see `targets`.")] = None,
    name: Annotated[str | None, typer.Option(help="The prefix of C files and symbols.")] = None,
    optimize: Annotated[
        _Optimize, typer.Option(help="Favour speed, a small arena, or little flash.")
    ] = _Optimize.speed,
    weights: Annotated[
        _Weights | None, typer.Option(help="Store a float model's weights in this type.")
    ] = None,
    dense_scales: Annotated[
        _DenseScales, typer.Option(help="float32 gives the bits of older TFLite Micro.")
    ] = _DenseScales.double,
    ram_limit: Annotated[
        str | None, typer.Option(metavar="48K", help="Take the fastest plan within this RAM.")
    ] = None,
    flash_limit: Annotated[
        str | None, typer.Option(metavar="256K", help="Take the fastest plan within this flash.")
    ] = None,
    fast_ram: Annotated[
        str | None,
        typer.Option(metavar="64K", help="Split the arena, with its hottest bytes in this much."),
    ] = None,
    aligned_access: Annotated[
        bool, typer.Option("--aligned-access", help="Make no unaligned loads or stores.")
    ] = False,
    external_inputs: Annotated[
        bool, typer.Option("--external-inputs", help="Keep no slots for inputs in the arena.")
    ] = False,
    array: ArrayName = None,
    input_shape: InputShapes = None,
    input_value: InputValues = None,
    outputs: Outputs = None,
    plugin: Plugins = None,
    channels_last: ChannelsLast = False,
    state: States = None,
    streaming: Annotated[
        bool, typer.Option("--streaming", help="Run a causal 1-D model a hop at a time.")
    ] = False,
    hop: Annotated[
        int | None, typer.Option(metavar="ROWS", help="The rows of each run, with --streaming.")
    ] = None,
    input_type: Annotated[
        _EdgeType | None, typer.Option(help="Take a quantised model's inputs in this type.")
    ] = None,
    output_type: Annotated[
        _EdgeType | None, typer.Option(help="Give a quantised model's outputs in this type.")
    ] = None,
    pipeline: Pipeline = None,
    debug: Annotated[
        bool, typer.Option("--debug", help="Keep names, and every op's output readable.")
    ] = False,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Add a function that checks the model on the chip.")
    ] = False,
    updatable: Annotated[
        bool, typer.Option("--updatable", help="Let the firmware run retrained images.")
    ] = False,
    compatible_with: Annotated[
        Path | None,
        typer.Option(metavar="OLD.bin", help="Refuse what this image's firmware could not run."),
    ] = None,
    dump: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the graph after each phase.")
    ] = None,
) -> Keywords:
    keywords = {
        "target": target,
        "name": name,
        "optimize": optimize.value,
        "weights": weights and weights.value,
        "dense_scales": dense_scales.value,
        "ram_limit": _size("--ram-limit", ram_limit),
        "flash_limit": _size("--flash-limit", flash_limit),
        "fast_ram": _size("--fast-ram", fast_ram),
        "aligned_access": aligned_access,
        "external_inputs": external_inputs,
        **reading_keywords(array, input_shape, input_value, outputs, plugin, channels_last, state),
        "streaming": streaming,
        "hop": hop,
        "input_type": input_type and input_type.value,
        "output_type": output_type and output_type.value,
        "pipeline": pipeline,
        "debug": debug,
        "self_test": self_test,
        "updatable": updatable,
        "compatible_with": compatible_with,
        "dump": dump,
    }
    return {key: value for key, value in keywords.items() if value is not None}


def reading_keywords(
    array: ArrayName,
    input_shape: InputShapes,
    input_value: InputValues,
    outputs: Outputs,
    plugin: Plugins,
    channels_last: ChannelsLast = False,
    state: States = None,
) -> Keywords:
    return {
        "array": array,
        "input_shapes": dict(map(_named_shape, input_shape or [])),
        "input_values": _input_values(input_value or []),
        "outputs": [name for names in outputs or [] for name in names.split(",")],
        "plugins": plugin or [],
        "channels_last": channels_last,
        "states": _states(state or []),
    }


def _states(texts: list[str]) -> dict[str, str]:
    states: dict[str, str] = {}
    for text in texts:
        output, _, input_ = text.partition("=")
        require(output and input_, f"--state {text!r} must look like OUTPUT=INPUT")
        require(output not in states, f"--state names the output {output!r} twice")
        states[output] = input_
    return states


def _input_values(texts: list[str]) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for text in texts:
        name, _, numbers = text.rpartition("=")
        usage = f"--input-value {text!r} must look like NAME=16000 or NAME=0.5,1,2"
        require(name, usage)
        require(name not in values, f"--input-value names the input {name!r} twice")
        try:
            values[name] = [_number(each.strip().lower()) for each in numbers.split(",")]
        except ValueError:
            raise Error(usage) from None
    return values


def _number(text: str) -> float:
    """An integer stays one, since a float would round a large int64."""
    if text in ("true", "false"):
        return text == "true"
    return int(text) if re.fullmatch(r"[-+]?[0-9]{1,19}", text) else float(text)


def _size(flag: str, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,6})?) ?(?:([km])i?)?b?", text.lower())
    require(found, f"{flag} {text!r} must be a number of bytes, such as 49152, 48K or 1M")
    assert found is not None
    return int(float(found[1]) * {None: 1, "k": 1 << 10, "m": 1 << 20}[found[2]])


def _named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    require(
        name and re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9})*", sizes),
        f"--input-shape {text!r} must look like NAME=1,49,10",
    )
    return name, tuple(map(int, sizes.split(",")))


def compiles(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command all the flags above, which reach it as its parameter `options`."""
    flags = inspect.signature(_keywords).parameters
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        options = _keywords(**{name: arguments.pop(name) for name in flags})
        command(options=options, **arguments)

    merged = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *flags.values())]
    vars(wrapper)["__signature__"] = inspect.Signature(merged)
    wrapper.__annotations__ = {each.name: each.annotation for each in merged}
    return wrapper
