"""The C interface, from Python."""

import math
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from types import TracebackType
from typing import Any, Self, TypeVar, cast

import numpy as np
import numpy.typing as npt

from micro_engine.boards import load_board
from micro_engine.compiler import Model
from micro_engine.errors import Error, about, require
from micro_engine.graph import Array
from micro_engine.image import Image, TensorInfo
from micro_engine.image.layout import constant, enumerator, sizeof
from micro_engine.image.reader import dtype_name
from micro_engine.runners import machine
from micro_engine.runners.board import BoardMachine, check_connection
from micro_engine.runners.claims import Claims
from micro_engine.runners.faults import KernelFault
from micro_engine.runners.host import Host
from micro_engine.runners.qemu import Qemu
from micro_engine.runners.slices import calls_per_slice
from micro_engine.runners.values import conform
from micro_engine.spelling import nearest

_GUARD = bytes(range(0xA0, 0xE0))  # on both sides of the arena and the state

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _locked(method: _Method) -> _Method:
    """Makes threads take turns, and keeps the machine until the call is over."""

    @wraps(method)
    def locked(engine: "Engine", *arguments: Any, **keywords: Any) -> Any:
        with engine._lock:
            was_busy = engine._is_busy
            try:
                engine._is_busy = True
                return method(engine, *arguments, **keywords)
            finally:
                engine._is_busy = was_busy
                if engine._is_closed:
                    engine.close()

    return cast(_Method, locked)


def _runs(method: _Method) -> _Method:
    """`_locked`, for a call that runs the model. With state, it matters which run comes first."""
    locked = _locked(method)

    @wraps(method)
    def in_order(engine: "Engine", *arguments: Any, **keywords: Any) -> Any:
        if not engine._model.state_bytes:
            return locked(engine, *arguments, **keywords)
        require(
            engine._stream_lock.acquire(blocking=False),
            "another thread is running this model, whose state depends on the order of runs; "
            "give each stream an Engine of its own",
        )
        try:
            return locked(engine, *arguments, **keywords)
        finally:
            engine._stream_lock.release()

    return cast(_Method, in_order)


class Engine:
    """Runs a model's generated C: on the host, or emulated if it was compiled for a core.

    `image` takes the place of the model's own, as a downloaded one would in firmware.
    With `board`, the C runs there: in flashed firmware on `port`, or on QEMU with `emulate`.
    """

    _avoids_qemu = False  # interpret Helium even where QEMU is installed

    def __init__(
        self,
        model: Model,
        image: bytes | None = None,
        *,
        board: str | os.PathLike[str] | None = None,
        port: str | None = None,
        emulate: bool = False,
    ) -> None:
        require(isinstance(model, Model), "an Engine takes the result of micro_engine.compile")
        require(
            isinstance(image, bytes | bytearray | None), "`image` must be the bytes of a .bin file"
        )
        check_connection(board, port, emulate)
        self._model = model
        self._lock, self._stream_lock = threading.RLock(), threading.RLock()
        self._claims = Claims()
        self._is_busy = self._is_closed = False
        self._is_stepping = False  # `step` has begun a run, and not ended it
        self._running: machine.Machine | None = (
            machine.start(
                model._program.target, model.name, model._files, avoid_qemu=self._avoids_qemu
            )
            if board is None
            else BoardMachine(model, load_board(board), os.fspath(port) if port else None)
        )
        try:
            self._initialize(model, image)
        except BaseException:
            self.close()
            raise

    def _initialize(self, model: Model, image: bytes | None) -> None:
        self._guards: list[int] = []
        self._engine = self._machine.allocate(self._machine.call("me_runner_engine_bytes"))
        self._results = self._machine.allocate(8)
        # A board's firmware has one region of RAM, so there a split arena stays one buffer.
        fast_bytes = 0 if isinstance(self._machine, BoardMachine) else model.fast_arena_bytes
        self._arena = self._guarded(model.arena_bytes - fast_bytes)
        self._state = self._guarded(model.state_bytes)
        memory = self._arena, model.arena_bytes - fast_bytes, self._state, model.state_bytes
        loaded = 0 if image is None else self._machine.allocate(len(image))
        if image:
            self._machine.write(loaded, bytes(image))
        arguments = *memory, loaded, len(image or b"")
        if fast_bytes:
            self._call("me_runner_init_split", *arguments, self._guarded(fast_bytes))
        else:
            self._call("me_runner_init", *arguments)

        self._image = Image(model.image if image is None else bytes(image))
        self._inputs, self._outputs = self._image.inputs, self._image.outputs
        self._buffers: dict[int, int] = {}  # made on first use: a board may have no room
        self._conversion_memory: dict[int, tuple[int, int, int]] = {}
        self._slice = calls_per_slice(model._program, on_host=isinstance(self._machine, Host))
        if self._image.data != model.image:  # its schedule may be longer, or have a loop
            self._slice = self._slice or len(model._program.schedule) + 1

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def close(self) -> None:
        """Free the engine. A run in another thread first ends, with an `Error`."""
        self._is_closed = True
        with self._lock:
            # Busy here means that a signal handler has cut into a call, which frees on its way out.
            if self._running and not self._is_busy:
                running, self._running = self._running, None
                running.close()

    @_runs
    def __call__(self, *inputs: npt.ArrayLike) -> Array | tuple[Array, ...]:
        """Register the inputs, run, and return the output, or a tuple of several."""
        count = len(self._inputs)
        require(len(inputs) == count, f"the model takes {count} inputs, and got {len(inputs)}")
        for index, value in enumerate(inputs):
            self.register_input_data(index, value)
        self.run()
        outputs = tuple(map(self.get_output_data, range(len(self._outputs))))
        return outputs[0] if len(outputs) == 1 else outputs

    @_locked
    def register_input_data(self, index: int | str, data: npt.ArrayLike) -> None:
        """Copy `data` and make it that input of this and all later runs."""
        index = _find(self._inputs, index, "input")
        value = self._conform(index, data)
        if index not in self._buffers:
            self._buffers[index] = self._machine.allocate(len(value))
        self._call("me_register_input_data", index, self._buffers[index], 0)
        self._machine.write(self._buffers[index], value)
        self._claims.give(index)

    @_locked
    def fill_input_buffer(self, index: int | str, data: npt.ArrayLike) -> None:
        """Write `data` into the arena's own slot for that input, which the next run uses up."""
        index = _find(self._inputs, index, "input")
        value = self._conform(index, data)
        self._call("me_get_input_buffer", index, self._results)
        self._machine.write(self._result(), value)
        self._claims.give(index)

    @_runs
    def run(self) -> None:
        self._claims.run(resumes=self._is_stepping)
        if self._slice:
            self._run_in_slices(self._slice)
        else:
            self._is_stepping = False
            self._call("me_run")
        self._check_guards()

    @_runs
    def step(self) -> bool:
        """Make one kernel call. True after the last of a run."""
        self._claims.run(resumes=self._is_stepping)
        done = self._advance("me_step")
        self._check_guards()
        return done

    @_locked
    def reset_state(self) -> None:
        self._call("me_reset_state")
        self._is_stepping = False

    def get_input_info(self, index: int | str) -> TensorInfo:
        return self._inputs[_find(self._inputs, index, "input")]

    def get_output_info(self, index: int | str) -> TensorInfo:
        return self._outputs[_find(self._outputs, index, "output")]

    @_locked
    def get_output_data(self, index: int | str) -> Array:
        index = _find(self._outputs, index, "output")
        self._call("me_get_output_data", index, self._results, 0, 0)
        self._claims.read(index)
        return self._array(self._result(), self._outputs[index].dtype, self._outputs[index].shape)

    @_locked
    def get_op_output_data(self, op: int | str, index: int = 0) -> Array:
        """An output of a node of the source model, by the node's index or name."""
        if isinstance(op, str):
            op = self._node_named(op)
        require(0 <= op < 1 << 32 and 0 <= index < 1 << 32, f"node {op} has no output {index}")
        with about(f"output {index} of node {op}"):
            self._call("me_get_op_output_data", op, index, self._results, 0, 0)
        self._claims.read((op, index))
        record = next(
            output
            for context in self._image.records("op_contexts", "me_op_context")
            for output in self._image.read("me_op_output", context.outputs, context.output_count)
            if (output.node, output.port) == (op, index)
        )
        return self._array(self._result(), dtype_name(record.type), self._image.dims(record))

    @_locked
    def quantize(self, index: int | str, real: npt.ArrayLike) -> Array:
        """Real values as the numbers that this input stores, by `me_quantize`."""
        index = _find(self._inputs, index, "input")
        info = self._inputs[index]
        with about(f"input {index} {info.name!r}"):
            value = conform(real, replace(info, dtype="float32", scale=0))
            return self._convert("me_get_input_info", index, "me_quantize", value, info.dtype)

    @_locked
    def dequantize(self, index: int | str, stored: npt.ArrayLike) -> Array:
        """The real values that this output's numbers stand for, by `me_dequantize`."""
        index = _find(self._outputs, index, "output")
        with about(f"output {index} {self._outputs[index].name!r}"):
            value = conform(stored, self._outputs[index])
            return self._convert("me_get_output_info", index, "me_dequantize", value, "float32")

    def _give(self, inputs: Sequence[Array]) -> None:
        """Sets the next run's inputs, in the arena's input slots if there are any, to save RAM."""
        has_slots = self._model._program.has_input_slots
        give = self.fill_input_buffer if has_slots else self.register_input_data
        for index, value in enumerate(inputs):
            give(index, value)

    def _advance(self, function: str, *arguments: int) -> bool:
        """Calls `me_step`, or a function like it. True if the run is over."""
        self._is_stepping = True
        status = self._machine.call(function, self._engine, self._results, *arguments)
        self._is_stepping = self._machine.read(self._results, 1) == b"\0"
        self._check(status)
        return not self._is_stepping

    def _run_in_slices(self, calls: int) -> None:
        """An interrupt abandons the run. One that `step` began is only paused."""
        resumes, state = self._is_stepping, b""
        is_remote = isinstance(self._machine, Qemu | BoardMachine)
        if not (resumes or is_remote):
            state = self._machine.read(self._state, self._model.state_bytes)
        try:
            while not self._advance("me_runner_steps", calls):
                pass
        except (Error, KernelFault):
            raise
        except BaseException:
            if is_remote:  # its reply may be half read
                self.close()
            elif not (resumes or self._is_closed):
                self._abandon_run(state)
            raise

    def _abandon_run(self, state: bytes) -> None:
        """Puts `state` back, as the run may have replaced part of it. A run that is over stays."""
        try:
            self._is_stepping = False
            status = self._machine.call("me_get_output_data", self._engine, 0, self._results, 0, 0)
            if status == constant("error_run_in_progress"):
                self._call("me_reset_state")
                self._machine.write(self._state, state)
        except BaseException:  # a second Ctrl-C
            self.close()
            raise

    def _convert(self, describe: str, index: int, function: str, value: Array, dtype: str) -> Array:
        if value.size not in self._conversion_memory:
            allocate, most = self._machine.allocate, 8 * value.size
            # The host's pointers are no narrower than a core's, so its struct is large enough.
            memory = allocate(sizeof("me_tensor_info")), allocate(most), allocate(most)
            self._conversion_memory[value.size] = memory
        info, source, result = self._conversion_memory[value.size]
        self._call(describe, index, info)
        self._machine.write(source, value.tobytes())
        self._check(self._machine.call(function, info, source, result, value.size))
        return self._array(result, dtype, value.shape)

    def _node_named(self, name: str) -> int:
        """The index of a source node. An image other than the model's needs its own debug names."""
        origins = self._image.origins
        if self._image.data == self._model.image:
            origins += tuple(each for node in self._model._graph.nodes for each in node.origins)
        else:
            require(origins, "this image holds no names; compile it with debug")
        numbers = {origin.node for origin in origins if origin.name == name}
        require(
            numbers, f"no node is named {name!r}{nearest(name, (each.name for each in origins))}"
        )
        require(len(numbers) == 1, f"nodes {sorted(numbers)} are all named {name!r}; use an index")
        return numbers.pop()

    @property
    def _machine(self) -> machine.Machine:
        if self._is_closed or not self._running:
            raise Error("the engine is closed")
        return self._running

    def _call(self, function: str, *arguments: int) -> None:
        self._check(self._machine.call(function, self._engine, *map(int, arguments)))

    def _check(self, status: int) -> None:
        if status:
            address, text = self._machine.call("me_status_string", status), b""
            while (character := self._machine.read(address + len(text), 1)) != b"\0":
                text += character
            raise Error(f"{text.decode()} ({enumerator('me_status', status)})")

    def _conform(self, index: int, data: npt.ArrayLike) -> bytes:
        with about(f"input {index} {self._inputs[index].name!r}"):
            return conform(data, self._inputs[index]).tobytes()

    def _result(self) -> int:
        """The pointer that the last call gave."""
        stored = self._machine.read(self._results, self._machine.pointer_bytes)
        return int.from_bytes(stored, "little")

    def _array(self, address: int, dtype: str, shape: tuple[int, ...]) -> Array:
        stored = self._machine.read(address, math.prod(shape) * np.dtype(dtype).itemsize)
        return np.frombuffer(stored, dtype).reshape(shape).copy()

    def _guarded(self, size: int) -> int:
        """Allocates memory between two guard patterns, and poisons it with 0xCD."""
        start = self._machine.allocate(size + 2 * len(_GUARD))
        self._machine.write(start, _GUARD + b"\xcd" * size + _GUARD)
        self._guards += [start, start + len(_GUARD) + size]
        return start + len(_GUARD)

    def _check_guards(self) -> None:
        if any(self._machine.read(guard, len(_GUARD)) != _GUARD for guard in self._guards):
            raise KernelFault("a kernel wrote outside the arena or the state")


def _find(infos: tuple[TensorInfo, ...], key: int | str, kind: str) -> int:
    names = [info.name for info in infos]
    if isinstance(key, str):
        require(names.count(key) == 1, f"{key!r} is not the name of one {kind} among {names}")
        return names.index(key)
    require(0 <= key < len(infos), f"there is no {kind} {key}: the model has {len(infos)}")
    return key
