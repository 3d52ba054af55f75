"""Random .tflite files with variables, loops and branches within each other, and their check.

TFLite Micro gives the right answers, over several runs so that the state is carried.
"""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

import micro_engine as me
from micro_engine.graph import Evaluator
from micro_engine.limits.footprint import ram_bytes
from tests.importers.tflite.case import load
from tests.support import oracles
from tests.support.graphs import random_values
from tests.support.layers import pick
from tests.support.tflite_files import TfliteFile

RUNS, MOST_TURNS = 5, 3
TARGETS = ("host",) * 5 + ("cortex-m0plus", "cortex-m4", "cortex-m7", "cortex-m55", "rv32imc")


class Kind(NamedTuple):
    """Of an image. All of one model have the same width, channels and dtype."""

    height: int
    scale: float | None
    zero_point: int


class Value(NamedTuple):
    index: int
    kind: Kind


class Variable(NamedTuple):
    name: str
    kind: Kind
    is_set_once: bool  # by CALL_ONCE


class _Model:
    def __init__(self, seed, dtype):
        self.rng = rng = np.random.default_rng(seed)
        self.file, self.dtype = TfliteFile(), dtype or pick(rng, "int8", "int8", "int16", "float32")
        self.width, self.channels = pick(rng, (1, 8), (1, 5), (3, 4), (5, 3), (9, 8))
        self.heights = pick(rng, (1, 2, 4), (1, 3), (2, 6, 12), (4,), (1, 20))
        self.grids = {
            "int8": [(0.04, -20), (0.05, 11)],
            "int16": [(0.00015, 0), (0.0002, 0)],
            "float32": [(None, 0)],
        }[self.dtype]
        self.variables = [
            Variable(f"v{number}", self.kind(), rng.random() < 0.6)
            for number in range(pick(rng, 0, 1, 1, 2, 3, 4))
        ]
        self.assigned = set()  # through a VAR_HANDLE, which is when TFLite Micro allocates one

    def kind(self):
        return Kind(pick(self.rng, *self.heights), *pick(self.rng, *self.grids))

    def shape(self, kind):
        return 1, kind.height, self.width, self.channels

    def described(self, kind):
        return self.shape(kind), self.dtype, kind.scale, kind.zero_point


@dataclass
class _Subgraph:
    """Writes the subgraph that the file has open. Each block reads what earlier ones made."""

    model: _Model
    depth: int = 0
    values: list = field(default_factory=list)
    counts: list = field(default_factory=list)  # int32 scalars, from 0 to MOST_TURNS
    handles: dict = field(default_factory=dict)  # those that it was given

    def __post_init__(self):
        self.file, self.rng = self.model.file, self.model.rng

    def chance(self, share):
        return self.rng.random() < share

    def some(self, choices, most):
        count = self.rng.integers(min(most, len(choices)) + 1)
        return [choices[index] for index in self.rng.permutation(len(choices))[:count]]

    def image(self, kind, make=None):
        return Value((make or self.file.tensor)(*self.model.described(kind)), kind)

    def constant(self, kind):
        values = random_values(self.rng, self.model.dtype, self.model.shape(kind))
        return Value(self.file.constant(values, scale=kind.scale, zero_point=kind.zero_point), kind)

    def ints(self, *values):
        return self.file.constant(np.int32(values))

    def apply(self, operator, inputs, kind, table=None, **options):
        inputs = [each.index if isinstance(each, Value) else each for each in inputs]
        result = self.image(kind)
        self.file.operator(operator, inputs, [result.index], table and f"{table}Options", **options)
        return result

    def scalar(self, operator, inputs, dtype="int32", table=None):
        result = self.file.tensor((1,), dtype)
        self.file.operator(operator, inputs, [result], table)
        return result

    def any(self):
        """Most often a recent value."""
        return self.values[-min(self.rng.geometric(0.45), len(self.values))]

    def of(self, kind):
        """A value of that kind: one that there is, or one made from another."""
        found = [each for each in self.values if each.kind == kind]
        if found and self.chance(0.6):
            return pick(self.rng, *found[-3:])
        x = self.any()
        while x.kind.height < kind.height:
            x = self.joined(x, x)
        if x.kind.height > kind.height:
            x = self.rows(x, self.rng.integers(x.kind.height - kind.height + 1), kind.height)
        return x if x.kind == kind else self.apply("ADD", [x, self.constant(kind)], kind, "Add")

    def joined(self, x, y):
        kind = x.kind._replace(height=x.kind.height + y.kind.height)
        return self.apply("CONCATENATION", [x, y], kind, "Concatenation", axis=1)

    def rows(self, x, first, count):
        kind = x.kind._replace(height=count)
        place = self.ints(0, first, 0, 0), self.ints(*self.model.shape(kind))
        return self.apply("SLICE", [x, *place], kind, "Slice")

    def convolved(self, x, taps, *, valid=False, depth=None, filters=None):
        """`depth` and `filters` are the channels of an input and an output that have others."""
        model, is_depthwise = self.model, not (depth or filters) and self.chance(0.4)
        filters = filters or model.channels
        depth = 1 if is_depthwise else depth or model.channels
        shape = (1, *taps, filters) if is_depthwise else (filters, *taps, depth)
        reach = 1.5 / np.sqrt(np.prod(taps) * depth)
        if model.dtype == "float32":
            weights = self.file.constant(self.rng.uniform(-reach, reach, shape).astype(np.float32))
            bias = self.file.constant(random_values(self.rng, "float32", filters))
        else:
            scales = np.full(filters, reach / 127, np.float32)
            stored = self.rng.integers(-127, 128, shape, np.int8)
            weights = self.file.constant(stored, scale=scales, axis=3 * is_depthwise)
            terms = self.rng.uniform(-1, 1, filters) / scales / x.kind.scale
            wide = np.int64 if model.dtype == "int16" else np.int32
            bias = self.file.constant(terms.astype(wide), scale=scales * np.float32(x.kind.scale))
        kind = model.kind()._replace(height=x.kind.height - valid * (taps[0] - 1))
        options = {"strideH": 1, "strideW": 1, "padding": int(valid)}
        options["fusedActivationFunction"] = pick(self.rng, 0, 0, 1, 3)
        if is_depthwise:
            names, options["depthMultiplier"] = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D"), 1
        else:
            names = "CONV_2D", "Conv2D"
        result = self.apply(names[0], [x, weights, bias], kind, names[1], **options)
        self.file.subgraph.tensors[result.index].shape[3] = filters
        return result

    def handle(self, variable):
        if variable in self.handles:
            return self.handles[variable]
        index = self.file.tensor((), "resource")
        self.file.operator("VAR_HANDLE", [], [index], "VarHandleOptions", sharedName=variable.name)
        return index

    def assign(self, variable, value):
        self.model.assigned.add(variable)
        self.file.operator("ASSIGN_VARIABLE", [self.handle(variable), value.index], [])

    def blocks(self, count):
        choices = [self.arithmetic] * 3 + [self.layers] * 3 + [self.move] * 3
        choices += [self.slide] * 3 + [self.read, self.write] * 2 * bool(self.model.variables)
        choices += [self.loop, self.branch] * (4, 3, 2, 0)[self.depth]
        for _ in range(count):
            self.values += pick(self.rng, *choices)()

    def arithmetic(self):
        x, operator = self.any(), pick(self.rng, "ADD", "SUB", "MUL", "MAXIMUM")
        y = self.constant(x.kind) if self.chance(0.2) else self.of(x.kind)
        if operator == "MAXIMUM":
            return [self.apply(operator, [x, y], x.kind)]
        kind = self.model.kind()._replace(height=x.kind.height)
        code = (
            2 if operator == "MUL" else pick(self.rng, 0, 0, 1)
        )  # repeated products must not grow
        return [self.apply(operator, [x, y], kind, operator.title(), fusedActivationFunction=code)]

    def layers(self):
        x = self.any()
        if self.chance(0.25):  # two branches, joined along the channels
            parts = [self.convolved(x, (1, 1))]
            parts.append(self.of(parts[0].kind))
            shape, *typed = self.model.described(parts[0].kind)
            both = Value(self.file.tensor((*shape[:3], 2 * shape[3]), *typed), parts[0].kind)
            indices = [part.index for part in parts]
            self.file.operator(
                "CONCATENATION", indices, [both.index], "ConcatenationOptions", axis=3
            )
            return [self.convolved(both, (1, 1), depth=2 * shape[3])]
        if not self.depth and self.chance(0.5):  # through a tensor that is worth a ring buffer
            x = self.of(x.kind._replace(height=12))
            return [self.convolved(self.convolved(x, (3, 1), filters=64), (3, 1), depth=64)]
        for _ in range(self.rng.integers(1, 4)):
            x = self.convolved(x, pick(self.rng, (1, 1), (3, 1), (3, 3)))
        return [x]

    def move(self):
        x = self.any()
        match self.rng.integers(7):
            case 0:
                return [self.apply("RESHAPE", [x, self.ints(*self.model.shape(x.kind))], x.kind)]
            case 1:
                first = self.rng.integers(x.kind.height)
                return [self.rows(x, first, self.rng.integers(x.kind.height - first) + 1)]
            case 2:
                window = {"filterHeight": 2, "filterWidth": 2, "strideH": 1, "strideW": 1}
                return [self.apply("MAX_POOL_2D", [x], x.kind, "Pool2D", **window)]
            case 3:
                return [self.joined(x, self.of(x.kind._replace(height=self.model.heights[0])))]
            case 4:
                padded = x.kind._replace(height=x.kind.height + 2)
                amounts = self.file.constant(np.int32([[0, 0], [2, 0], [0, 0], [0, 0]]))
                return [self.convolved(self.apply("PAD", [x, amounts], padded), (3, 1), valid=True)]
            case 5:
                return [self.apply("LEAKY_RELU", [x], x.kind, "LeakyRelu", alpha=0.3)]
        row = self.of(x.kind._replace(height=1))
        place = self.file.tensor((4,), "int32")
        parts = [self.ints(0), pick(self.rng, *self.counts), self.ints(0, 0)]
        self.file.operator("CONCATENATION", parts, [place], "ConcatenationOptions")
        return [self.apply("DYNAMIC_UPDATE_SLICE", [x, row, place], x.kind)]

    def read(self, variable=None):
        variable = variable or pick(self.rng, *self.model.variables)
        return [self.apply("READ_VARIABLE", [self.handle(variable)], variable.kind)]

    def write(self):
        variable = pick(self.rng, *self.model.variables)
        self.assign(variable, self.of(variable.kind))
        return []

    def slide(self):
        """As a streaming layer does: append some rows to a variable, and drop as many."""
        if self.model.variables and self.chance(0.7 if self.depth else 0.3):
            variable = pick(self.rng, *self.model.variables)
        else:  # one that nothing else uses can be a ring
            kind = self.model.kind()._replace(height=self.rng.integers(1, 7))
            variable = Variable(f"sliding{len(self.model.assigned)}", kind, False)
        (old,), kept, added = self.read(variable), variable.kind.height, self.model.heights[0]
        new = self.of(variable.kind._replace(height=added))
        window = self.joined(old, new)
        self.assign(variable, rest := self.rows(window, added, kept))
        shown = [each for each in (old, new, window, rest) if self.chance(0.15)]
        return [*shown, self.convolved(window, (kept + 1, 1), valid=True)]

    def flag(self):
        if self.model.dtype == "int8" and self.chance(
            0.3
        ):  # floats might be rounded across a bound
            x, first = self.any(), self.ints(0, 0, 0, 0)
            corner = self.file.tensor((1, 1, 1, 1), *self.model.described(x.kind)[1:])
            self.file.operator(
                "SLICE", [x.index, first, self.ints(1, 1, 1, 1)], [corner], "SliceOptions"
            )
            bound = self.file.constant(
                np.int8([9]), scale=x.kind.scale, zero_point=x.kind.zero_point
            )
            self.file.operator(
                "LESS", [corner, bound], [flag := self.file.tensor((1, 1, 1, 1), "bool")]
            )
            return self.scalar("RESHAPE", [flag, self.ints(1)], "bool")
        count = pick(self.rng, *self.counts, self.ints(1))
        return self.scalar("LESS", [count, self.ints(self.rng.integers(1, MOST_TURNS + 1))], "bool")

    def callee(self, counts, values, variables, write):
        """Adds a subgraph that takes those. `write` gets its writer, and returns its outputs."""
        outer, number = self.file.subgraph, self.file.begin_subgraph()
        inner = _Subgraph(self.model, self.depth + 1)
        inner.counts = [self.file.input((1,), "int32") for _ in counts]
        inner.values = [inner.image(each.kind, self.file.input) for each in values]
        inner.handles = {each: self.file.input((), "resource") for each in variables}
        self.file.subgraph.outputs = write(inner)
        self.file.subgraph = outer
        return number

    def operands(self):
        values = [self.any() for _ in range(self.rng.integers(1, 4))]
        values += [self.constant(self.model.kind())] * self.chance(0.2)
        variables = self.some([each for each in self.model.variables if each.is_set_once], 2)
        return [pick(self.rng, *self.counts)], values, variables

    def indices(self, counts, values, variables):
        return [*counts, *(each.index for each in values), *map(self.handle, variables)]

    def results(self, kinds):
        """They may be the subgraph's own inputs in any order, constants, or one value twice."""
        self.blocks(self.rng.integers(4))
        return [(self.constant if self.chance(0.05) else self.of)(kind).index for kind in kinds]

    def branch(self):
        operands, kinds = (
            self.operands(),
            [self.model.kind() for _ in range(self.rng.integers(1, 3))],
        )
        kinds[0] = pick(self.rng, kinds[0], operands[1][0].kind)
        kinds = [] if self.model.variables and self.chance(0.1) else kinds  # it only assigns
        then, otherwise = (self.callee(*operands, lambda arm: arm.results(kinds)) for _ in range(2))
        inputs, results = [self.flag(), *self.indices(*operands)], list(map(self.image, kinds))
        arms = {"thenSubgraphIndex": then, "elseSubgraphIndex": otherwise}
        self.file.operator("IF", inputs, [each.index for each in results], "IfOptions", **arms)
        return results

    def loop(self):
        """It counts from 0 to a limit."""
        (limit,), values, variables = self.operands()
        counts = [self.ints(0), pick(self.rng, limit, limit, self.ints(2))]

        def condition(inner):
            verdict = inner.scalar("LESS", inner.counts, "bool")
            if inner.chance(0.3):  # it may end early, by what a variable holds
                inner.values += inner.read() if self.model.variables else []
                verdict = inner.scalar("LOGICAL_AND", [verdict, inner.flag()], "bool")
            return [verdict]

        def body(inner):
            (count, limit), given = inner.counts, list(inner.values)
            results = inner.results([each.kind for each in given])
            results = [
                pick(self.rng, new, new, new, old.index)
                for new, old in zip(results, given, strict=True)
            ]
            following = inner.scalar("ADD", [count, inner.ints(1)], table="AddOptions")
            return [following, limit, *results, *inner.handles.values()]

        graphs = {
            "condSubgraphIndex": self.callee(counts, values, variables, condition),
            "bodySubgraphIndex": self.callee(counts, values, variables, body),
        }
        results = [self.image(each.kind) for each in values]
        outputs = [
            *(self.file.tensor((1,), "int32") for _ in counts),
            *(each.index for each in results),
        ]
        outputs += [self.file.tensor((), "resource") for _ in variables]
        self.file.operator(
            "WHILE", self.indices(counts, values, variables), outputs, "WhileOptions", **graphs
        )
        self.counts.append(outputs[0])
        return results


def random_file(seed, dtype=None):
    """A file, and its inputs for each run."""
    model = _Model(seed, dtype)
    file, rng, main = model.file, model.rng, _Subgraph(model)

    def set_once(inner):
        for variable in model.variables:
            if variable.is_set_once:
                inner.assign(variable, inner.constant(variable.kind))
        return []

    if any(each.is_set_once for each in model.variables):
        first = main.callee([], [], [], set_once)
        file.operator("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=first)
    main.counts = [file.input((1,), "int32") for _ in range(2)]
    main.values = [main.image(model.kind(), file.input) for _ in range(rng.integers(1, 3))]
    shapes = [model.shape(each.kind) for each in main.values]
    main.blocks(rng.integers(3, 9))
    for variable in model.variables:
        if variable not in model.assigned:
            main.assign(variable, main.of(variable.kind))
    shown = [main.values[-1], *main.some(main.values, 2), *main.layers()]
    shown += [main.read(each)[0] for each in main.some(model.variables, 2)]
    file.subgraph.outputs = [each.index for each in shown]
    samples = [
        [*rng.integers(MOST_TURNS + 1, size=(2, 1), dtype=np.int32)]
        + [random_values(rng, model.dtype, shape) for shape in shapes]
        for _ in range(RUNS)
    ]
    return file, samples


def random_options(seed):
    rng = np.random.default_rng([seed, 1])
    options = {"target": pick(rng, *TARGETS), "optimize": pick(rng, "speed", "ram", "flash")}
    for flag in ("debug", "updatable", "external_inputs", "aligned_access"):
        options[flag] = bool(rng.random() < 0.2)
    return options


def _assert_alike(given, right, message):
    """Rounding errors of floats grow from turn to turn, and from run to run."""
    for ours, theirs in zip(given, right, strict=True):
        slack = 1e-4 * max(np.abs(theirs).max(), 1) if theirs.dtype == np.float32 else 0
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=slack, err_msg=message)


def _compiled(source, seed, options):
    """Some models are compiled again, within a limit that their first plan sets."""
    rng, model = np.random.default_rng([seed, 2]), me.compile(source, **options)
    match rng.integers(6):
        case 0:
            smallest = min(
                each.bytes for each in model._program.addresses if each.region == "arena"
            )
            limit = {"fast_ram": max(int(model.arena_bytes * rng.random()), smallest + 8)}
        case 1 if options["target"] != "host":
            least = me.compile(source, **options | {"optimize": "ram"})._program
            limit = {"ram_limit": (ram_bytes(least) + ram_bytes(model._program) + 1) // 2}
        case _:
            return model
    return me.compile(source, **options | limit)


def _assert_runs(model, samples, answers, message):
    """Also after a reset."""
    with me.Engine(model) as engine:
        for run in (*range(RUNS), *range(2)):
            if run == 0:
                engine.reset_state()
            given = engine(*samples[run])
            given = given if isinstance(given, tuple) else [given]
            _assert_alike(given, answers[run], f"run {run} of {message}")


def check(seed, *, runs_c=True, **options):
    """Without `runs_c`, this holds only the imported graph to the oracle, and proves the plan."""
    (file, samples), options = random_file(seed), random_options(seed) | options
    answers = oracles.tflite_micro(file.bytes(), samples, len(file.subgraph.outputs))
    with tempfile.TemporaryDirectory() as folder:
        model = _compiled(file.save(Path(folder, "model.tflite")), seed, options)
        me.dump(model._graph, Path(folder, "graph.json"))
        reference = Evaluator(me.load(Path(folder, "graph.json")))
    for run, (inputs, right) in enumerate(zip(samples, answers, strict=True)):
        _assert_alike(reference(*inputs), right, f"the reference, in run {run} of seed {seed}")
    if runs_c:
        _assert_runs(model, samples, answers, f"seed {seed}, with {options}")


def check_quantized(seed):
    """A float model after `me.quantize`, for which the NumPy reference is the only oracle."""
    file, samples = random_file(seed, "float32")
    graph = me.quantize(load(file), samples, mode=("int8", "int16x8")[seed % 2])
    reference, options = Evaluator(graph), random_options(seed)
    answers = [reference(*inputs) for inputs in samples]
    _assert_runs(_compiled(graph, seed, options), samples, answers, f"seed {seed}, with {options}")
