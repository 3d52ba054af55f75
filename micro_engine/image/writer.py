"""Program to bytes. docs/image-format.md describes them."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np

from micro_engine.errors import Error, require
from micro_engine.graph import Port, Tensor
from micro_engine.image.layout import constant, ffi, pack, sizeof
from micro_engine.program import Program, Step, flatten, signature


def serialize(program: Program, *, debug: bool) -> bytes:
    require(
        len(program.inputs) <= constant("max_inputs"),
        f"it has {len(program.inputs)} inputs, above the limit of {constant('max_inputs')}",
    )
    try:
        return _Writer(program).image(debug)
    except OverflowError as error:
        raise Error("it is too large for an image: see docs/image-format.md") from error


class _Section:
    """Records, and after them the lists that they point to. Equal lists are stored once."""

    def __init__(self, name: str, at: int, record: str, count: int) -> None:
        self.name, self.at, self._count = name, at, count
        self._lists_at = at + sizeof("me_section") + _padded_size(sizeof(record) * count, 8)
        self._lists = bytearray()
        self._known: dict[tuple[bytes, int], int] = {}

    def add(self, data: bytes, alignment: int = 4) -> int:
        if (data, alignment) not in self._known:
            self._lists += bytes(-len(self._lists) % alignment)
            self._known[data, alignment] = self._lists_at + len(self._lists)
            self._lists += data
        return self._known[data, alignment]

    def add_text(self, text: str) -> int:
        return self.add(text.encode(errors="replace").replace(b"\0", b"?") + b"\0", 1)

    def add_dims(self, tensor: Tensor) -> int:
        return self.add(np.array(tensor.shape, "<i4").tobytes())

    def close(self, records: Iterable[bytes]) -> bytes:
        body = _padded(b"".join(records)) + _padded(bytes(self._lists))
        return (
            pack(
                "me_section",
                magic=constant(f"magic_{self.name}"),
                bytes=sizeof("me_section") + len(body),
                count=len(body) if self.name == "constants" else self._count,
            )
            + body
        )


class _Writer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.numbers = {step: number for number, step in enumerate(program.steps)}
        self.producers = {
            tensor: (self.numbers[step], port)
            for step in program.steps
            for port, tensor in enumerate(step.outputs)
        }
        self.ring_writers = {  # for each ring that turns, the tensor of its new rows
            buffer: tensor
            for step in program.main.steps()
            for tensor in step.outputs
            if step.kernel and (buffer := program.places[tensor].buffer).turn
        }
        self.data = bytearray(_padded_size(sizeof("me_image_header"), 8))
        self.sections = [0] * constant("section_count")

    def image(self, debug: bool) -> bytes:
        # Each section is written whole before the next, so constants precede the ops using them.
        self.write_description()
        self.write_op_contexts(*self.write_constants())
        self.write_bindings()
        self.write_schedule()
        if debug:
            self.write_debug()
        size, covered = sizeof("me_image_header"), ffi().offsetof("me_image_header", "sections")
        fields = {
            "magic": constant("image_magic"),
            "version": constant("image_version"),
            "bytes": len(self.data),
            "sections": self.sections,
        }
        self.data[:size] = pack("me_image_header", **fields)
        self.data[:size] = pack("me_image_header", crc=zlib.crc32(self.data[covered:]), **fields)
        return bytes(self.data)

    def open(self, name: str, record: str, count: int) -> _Section:
        self.sections[constant(f"section_{name}")] = len(self.data)
        return _Section(name, len(self.data), record, count)

    def write_description(self) -> None:
        program, section = self.program, self.open("description", "me_description", 1)
        ports = [self.port(section, port, self.slot(port.tensor)) for port in program.inputs]
        ports += [self.port(section, port, 0) for port in program.outputs]
        description = pack(
            "me_description",
            name=section.add_text(program.name),
            target=section.add_text(program.target.name),
            arena_bytes=program.arena_bytes,
            fast_arena_bytes=program.fast_arena_bytes,
            state_bytes=program.state_bytes,
            input_count=len(program.inputs),
            output_count=len(program.outputs),
            ports=section.add(b"".join(ports)),
            node_count=len(program.source_outputs),
            nodes=section.add(np.array(program.source_outputs, np.uint8).tobytes()),
            main=len(flatten(program.init)),
            last=len(program.schedule) - len(flatten(program.last)),
        )
        self.data += section.close([description])

    def slot(self, tensor: Tensor) -> int:
        planned = self.program.places[tensor].buffer in self.program.addresses
        return self.program.address(tensor) if planned else constant("no_slot")

    def port(self, section: _Section, port: Port, slot: int) -> bytes:
        type_ = port.tensor.type
        whole = (
            type_.quantization if type_.quantization and type_.quantization.axis is None else None
        )
        return pack(
            "me_port",
            name=section.add_text(port.name),
            dims=section.add_dims(port.tensor),
            bytes=type_.bytes,
            slot=slot,
            scale=whole.scales[0] if whole else 0,
            zero_point=whole.zero_points[0] if whole else 0,
            type=_type_code(port.tensor),
            rank=type_.rank,
        )

    def write_constants(self) -> tuple[dict[Step, int], dict[Tensor, int]]:
        pool = self.open("constants", "uint8_t", 0)
        parameters = {step: pool.add(step.parameters) for step in self.program.steps}
        constants = {
            tensor: pool.add(tensor.value.tobytes() or b"\0", max(tensor.type.element_bytes, 4))
            for step in self.program.steps
            for tensor in step.inputs
            if tensor.data is not None
        }
        self.data += pool.close([])
        return parameters, constants

    def write_op_contexts(self, parameters: dict[Step, int], constants: dict[Tensor, int]) -> None:
        program = self.program
        kernels = {kernel: index for index, kernel in enumerate(program.kernels)}
        section, records = self.open("op_contexts", "me_op_context", len(program.steps)), []
        for step in program.steps:
            inputs = [self.op_input(tensor, constants) for tensor in step.inputs]
            outputs = [self.op_output(section, tensor) for tensor in self.stored(step.outputs)]
            record = pack(
                "me_op_context",
                node=step.origins[0].node if step.origins else constant("no_node"),
                kernel=kernels[step.kernel] if step.kernel else constant("no_kernel"),
                input_count=len(inputs),
                output_count=len(outputs),
                inputs=section.add(b"".join(inputs)),
                outputs=section.add(b"".join(outputs)),
                parameters=parameters[step],
                scratch=program.addresses[program.scratch[step]] if step.scratch_bytes else 0,
                scratch_bytes=step.scratch_bytes,
            )
            records.append(record)
        self.data += section.close(records)

    def stored(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """Outputs that get a record. A view of a model input has none: the user sets its place."""
        return [tensor for tensor in outputs if self.model_input(tensor) is None]

    def model_input(self, tensor: Tensor) -> int | None:
        place = self.program.places.get(tensor)
        return place.buffer.input if place else None

    def op_input(self, tensor: Tensor, constants: dict[Tensor, int]) -> bytes:
        if tensor in constants:
            return pack("me_op_input", source=constant("source_constant"), offset=constants[tensor])
        buffer, offset = self.program.places[tensor]
        if buffer.input is not None:
            source = constant("source_input")
            return pack("me_op_input", source=source, index=buffer.input, offset=offset)
        if buffer.region == "state" and not buffer.turn:
            offset = self.program.address(tensor)
            return pack("me_op_input", source=constant("source_state"), offset=offset)
        op, output = self.producers[self.ring_writers.get(buffer, tensor)]
        offset = (offset + buffer.turn) % buffer.head_at if buffer.turn else 0
        source = constant("source_op")
        return pack("me_op_input", source=source, index=op, output=output, offset=offset)

    def op_output(self, section: _Section, tensor: Tensor) -> bytes:
        buffer = self.program.places[tensor].buffer
        ready, overwritten = self.program.lifetimes[buffer]
        source = tensor.source if buffer.region == "arena" and not buffer.is_ring else None
        region: str = buffer.region
        offset, size = self.program.address(tensor), min(tensor.type.bytes, buffer.bytes)
        if self.ring_writers.get(buffer) is tensor:
            region, offset, size = "ring", self.program.addresses[buffer], buffer.head_at
        return pack(
            "me_op_output",
            offset=offset,
            bytes=size,
            dims=section.add_dims(tensor),
            node=source.node if source else constant("no_node"),
            ready=ready,
            overwritten=constant("never") if overwritten is None else overwritten,
            port=source.port if source else 0,
            region=constant(f"region_{region}"),
            type=_type_code(tensor),
            rank=tensor.type.rank,
        )

    def write_bindings(self) -> None:
        program = self.program
        section, records = self.open("input_ops", "me_input_ops", len(program.inputs)), []
        for index in range(len(program.inputs)):
            readers = [
                number
                for step, number in self.numbers.items()
                if index in map(self.model_input, step.inputs)
            ]
            ops = section.add(np.array(readers, "<u2").tobytes())
            records.append(pack("me_input_ops", count=len(readers), ops=ops))
        self.data += section.close(records)

        producers = [self.producers[port.tensor] for port in program.outputs]
        self.data += self.open("output_infos", "me_output_info", len(producers)).close(
            pack("me_output_info", op=op, output=output) for op, output in producers
        )
        self.data += self.open("kernel_infos", "me_kernel_info", len(program.kernels)).close(
            pack("me_kernel_info", signature=signature(kernel)) for kernel in program.kernels
        )

    def write_schedule(self) -> None:
        schedule = self.program.schedule
        self.data += self.open("schedule", "me_instruction", len(schedule)).close(
            pack(
                "me_instruction",
                action=constant(f"action_{action}"),
                op=self.numbers[step],
                first=first,
                rows=rows,
            )
            for action, step, first, rows in schedule
        )

    def write_debug(self) -> None:
        section, records = self.open("debug", "me_debug_info", len(self.program.steps)), []
        for step in self.program.steps:
            origins = [
                pack("me_origin", node=origin.node, name=section.add_text(origin.name))
                for origin in step.origins
            ]
            record = pack(
                "me_debug_info",
                name=section.add_text(step.name),
                kernel=section.add_text(self.program.kernel_name(step)),
                origin_count=len(origins),
                origins=section.add(b"".join(origins)),
            )
            records.append(record)
        self.data += section.close(records)


def _type_code(tensor: Tensor) -> int:
    return constant(f"type_{tensor.dtype}")


def _padded_size(size: int, alignment: int) -> int:
    return size + -size % alignment


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)
