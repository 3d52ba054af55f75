import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from flatbuffers import flexbuffers

import micro_engine as me
from micro_engine.importers.plugins import custom_operators
from micro_engine.ops.custom import definitions_apart
from micro_engine.targets import TARGETS
from tests.support.graphs import assert_matches_reference
from tests.support.tflite_files import TfliteFile

EXAMPLE = Path(__file__).parents[1] / "examples/custom_operator"
PLUGINS = [EXAMPLE / "peak_hold.py"]


@pytest.fixture(autouse=True)
def forget_operators():
    with definitions_apart():
        yield


def peak_file(path, options=None, scale=0.5):
    file = TfliteFile()
    source, output = file.input((2, 4), scale=0.5), file.output((), scale=scale)
    operator = file.operator("CUSTOM", [source], [output], custom="PeakHold")
    operator.customOptions = list(options or flexbuffers.Dumps({"decay": 1.5}))
    return file.save(path / "peak.tflite")


def graph_of(kind, source="Input"):
    return me.GraphBuilder("net", (4,)).set_input(kind, source).set_output(kind).build()


@pytest.mark.parametrize("target", TARGETS)
def test_a_plugin_serves_a_tflite_operator(tmp_path, target):
    model = me.compile(peak_file(tmp_path), plugins=PLUGINS, target=target)
    with me.Engine(model) as engine:
        result = engine([[9, 0, 7, -128], [-128, -128, 127, 0]])
    assert result.tolist() == [[9, 6, 7, 4], [-128, -128, 127, 124]]


def test_the_example_runs():
    done = subprocess.run([sys.executable, EXAMPLE / "run.py"], capture_output=True, text=True)
    assert done.stdout == "[[0. 4. 3. 2. 5. 4.]]\n", done.stderr


def test_the_examples_c_is_its_numpy_reference_and_has_no_warnings(tmp_path):
    runpy.run_path(PLUGINS[0])
    graph = (
        me.GraphBuilder("net", (3, 7))
        .attr("Input_1", dtype="int8", quantization=me.Quantization.per_tensor(0.1))
        .set_input(["PeakHold_0", "PeakHold_1"], "Input")
        .attr(decay=0.25)
        .set_input("PeakHold_2", "Input_1")
        .attr(decay=2)
        .set_output(["PeakHold_0", "PeakHold_1", "PeakHold_2"])
        .build()
    )
    assert_matches_reference(graph).save(tmp_path)
    warnings = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror"]
    subprocess.run(["gcc", *warnings, "-fsyntax-only", tmp_path / "src/net_kernels.c"], check=True)


def test_json_holds_a_custom_operator_and_asks_for_its_plugin(tmp_path):
    graph = me.load(peak_file(tmp_path), plugins=PLUGINS)
    me.dump(graph, tmp_path / "graph.json")
    with pytest.raises(me.Error, match="no operator 'PeakHold'.* needs its plugin"):
        me.load(tmp_path / "graph.json")
    assert me.compare(graph, me.load(tmp_path / "graph.json", plugins=PLUGINS)) == []


def test_several_outputs_helpers_and_no_parameters():
    class Halves(me.CustomOperator, name="Two */ halves"):
        helpers = "static float twice(float x) { return 2 * x; }"
        source = (
            "for (int i = 0; i < 2; i++) output0[i] = input0[i], output1[i] = twice(input0[i + 2]);"
        )

        def output_types(self, inputs, quantization):
            return [me.TensorType("float32", (2,))] * 2

        def compute(self, values, inputs, outputs):
            return [values[0][:2], 2 * values[0][2:]]

    builder = me.GraphBuilder("net", (4,)).add_op("split", "Two */ halves").set_inputs(["Input"])
    assert_matches_reference(builder.set_output(["split:1", "split"]).build())


@pytest.mark.parametrize("optimize", ["speed", "ram"])
def test_an_output_overlaps_no_input(optimize):
    class Reverse(me.CustomOperator):
        source = "for (int i = 0; i < 4; i++) output0[i] = input0[3 - i];"

        def output_types(self, inputs, quantization):
            return inputs

        def compute(self, values, inputs, outputs):
            return [values[0][::-1]]

    assert_matches_reference(graph_of("Reverse"), optimize=optimize)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"options": flexbuffers.Dumps({"decai": 1.0})}, "the nearest is 'decay'"),
        ({"options": flexbuffers.Dumps({"decay": -1.0})}, "node 0 .* must not be negative"),
        ({"options": b"\xff\xff\xff"}, "read_options failed"),
        ({"scale": 0.25}, "output 0 has scale 0.25, zero point 0 in the file"),
    ],
)
def test_a_file_that_does_not_fit_the_operator_is_refused(tmp_path, change, message):
    with pytest.raises(me.Error, match=message):
        me.load(peak_file(tmp_path, **change), plugins=PLUGINS)


@pytest.mark.parametrize(
    ("members", "source", "message"),
    [
        ({"source": None}, "Input", "lacks `source`"),
        ({"compute": me.CustomOperator.compute}, "Input", "lacks the method `compute`"),
        ({"output_types": lambda *_: (4,)}, "Input", "a TensorType for each output"),
        ({"output_types": lambda *_: 1 / 0}, "Input", r"operators.py:\d+: ZeroDivisionError"),
        ({"compute": lambda *_: [np.ones(4)]}, np.ones(4), r"gave float64\[4\], and .* float32"),
        ({"parameters": lambda *_: {"n": 1 << 31}}, "Input", "does not fit an int32_t"),
        ({"parameters": lambda *_: {"n": "text"}}, "Input", "must hold numbers"),
        ({"request_scratch": lambda *_: -1}, "Input", "gave -1, and must give a number of bytes"),
        ({"request_scratch": lambda *_: 2.5}, "Input", "gave 2.5, and must give a number"),
        ({"request_scratch": lambda *_: 1 / 0}, "Input", "request_scratch failed at"),
    ],
)
def test_a_faulty_operator_is_refused(members, source, message):
    sound = {
        "source": "",
        "output_types": lambda self, inputs, quantization: inputs,
        "compute": lambda self, values, inputs, outputs: values,
    }
    with pytest.raises(me.Error, match=message):
        type("Faulty", (me.CustomOperator,), sound | members)
        me.compile(graph_of("Faulty", source))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "defines no subclass"),
        ("x = (", "SyntaxError"),
        ("\nimport absent_package", "plugin.py:2: ModuleNotFoundError"),
        ("import micro_engine as me\nclass add(me.CustomOperator): ...", "built-in operator has"),
    ],
)
def test_a_faulty_plugin_is_refused(tmp_path, text, message):
    (tmp_path / "plugin.py").write_text(text)
    with pytest.raises(me.Error, match=message):
        custom_operators([tmp_path / "plugin.py"])


def test_a_custom_operator_in_a_branch_is_not_taken_for_the_branchs_output(tmp_path):
    file = TfliteFile()
    operands = [file.input((1,), "bool"), file.input((2, 4), "float32")]
    results = [file.output((2, 4), "float32")]
    file.operator("IF", operands, results, "IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=1)
    file.begin_subgraph()
    source, output = file.input((2, 4), "float32"), file.output((2, 4), "float32")
    operator = file.operator("CUSTOM", [source], [output], custom="PeakHold")
    operator.customOptions = list(flexbuffers.Dumps({"decay": 1.5}))
    (branch,) = me.load(file.save(tmp_path / "branch.tflite"), plugins=PLUGINS).nodes
    assert [node.output.source for node in branch.op.then.nodes] == [None]


def test_a_plugin_serves_only_the_call_that_names_it(tmp_path):
    me.compile(peak_file(tmp_path), plugins=PLUGINS)
    with pytest.raises(me.Error, match="CUSTOM 'PeakHold'"):
        me.compile(peak_file(tmp_path))
    with pytest.raises(me.Error, match="there is no type 'PeakHold'"):
        graph_of("PeakHold")


def test_a_plugin_replaces_the_programs_operator_for_one_call(tmp_path):
    own = runpy.run_path(PLUGINS[0])["PeakHold"]
    assert type(me.load(peak_file(tmp_path), plugins=PLUGINS).nodes[0].op) is not own
    assert type(me.load(peak_file(tmp_path)).nodes[0].op) is own


def test_a_loaded_graph_needs_its_plugin_no_longer(tmp_path):
    graph = me.load(peak_file(tmp_path), plugins=PLUGINS)
    assert_matches_reference(graph, dump=tmp_path / "dump").save(tmp_path / "library")
    edited = me.GraphBuilder.from_graph(graph).attr(graph.nodes[0].name, decay=3.0).build()
    assert edited.nodes[0].op.decay == 3


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package `acme` with the example's operator in `acme.peaks`, imported by nobody yet."""
    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/__init__.py").write_text("")
    (tmp_path / "acme/peaks.py").write_text(PLUGINS[0].read_text())
    (tmp_path / "acme/everything.py").write_text("from acme import peaks")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("micro_engine.importers.plugins._plugin_imports", set())
    monkeypatch.setattr("micro_engine.importers.plugins._imported_operators", [])
    yield
    for name in ("acme", "acme.peaks", "acme.everything"):
        sys.modules.pop(name, None)


@pytest.mark.usefixtures("package")
@pytest.mark.parametrize(
    "text", ["from acme.peaks import PeakHold", "import acme.peaks", "from acme import everything"]
)
def test_what_a_plugin_imports_serves_each_call_that_names_it_and_no_other(tmp_path, text):
    (tmp_path / "plugin.py").write_text(text)
    for _ in range(2):
        me.load(peak_file(tmp_path), plugins=[tmp_path / "plugin.py"])
        with pytest.raises(me.Error, match="CUSTOM 'PeakHold'"):
            me.load(peak_file(tmp_path))


@pytest.mark.usefixtures("package")
def test_the_program_may_import_a_module_after_a_plugin_has(tmp_path):
    (tmp_path / "plugin.py").write_text("import acme.peaks")
    me.load(peak_file(tmp_path), plugins=[tmp_path / "plugin.py"])
    import acme.peaks

    assert type(graph_of("PeakHold").nodes[0].op) is acme.peaks.PeakHold


@pytest.mark.usefixtures("package")
def test_a_plugin_may_import_a_module_after_the_program_has(tmp_path):
    import acme.peaks

    (tmp_path / "plugin.py").write_text("from acme import peaks")
    graph = me.load(peak_file(tmp_path), plugins=[tmp_path / "plugin.py"])
    assert type(graph.nodes[0].op) is acme.peaks.PeakHold


def reversing(source, **members):
    members |= {
        "source": source + "for (int i = 0; i < 4; i++) output0[i] = kept[3 - i];",
        "output_types": lambda self, inputs, quantization: inputs,
        "compute": lambda self, values, inputs, outputs: [values[0][::-1]],
    }
    type("Reverse", (me.CustomOperator,), members)
    return graph_of("Reverse")


@pytest.mark.parametrize("target", ["portable", "cortex-m4"])
def test_scratch_is_planned_apart_from_the_operands(target):
    source = "float *kept = scratch; memset(kept, 0xff, 400); memcpy(kept, input0, 16);"
    graph = reversing(source, request_scratch=lambda self, inputs, outputs: 100 * inputs[0].size)
    assert assert_matches_reference(graph, target=target).arena_bytes == 16 + 400 + 16


@pytest.mark.parametrize(
    ("declaration", "members"),
    [
        ("float scratch[4];", {}),
        ("float scratch[4];", {"request_scratch": lambda self, inputs, outputs: 0}),
        ("", {"helpers": "static float scratch[4];"}),
        ("", {"helpers": "static float scratch[4];", "request_scratch": lambda self: 16}),
        ("float scratch[4];", {"__annotations__": {"request_scratch": int}, "request_scratch": 8}),
    ],
)
def test_an_operator_may_use_the_names_of_scratch_for_its_own_ends(declaration, members):
    source = f"{declaration} float *kept = memcpy(scratch, input0, sizeof scratch);"
    assert assert_matches_reference(reversing(source, **members)).arena_bytes == 16 + 16


def test_a_plugins_c_stays_as_written_and_its_names_reach_no_other_kernel():
    class Twice(me.CustomOperator):
        helpers = """
            #define ARG_INPUT 0
            typedef float (*gemm_fn)(float);
            /* a */ static float f(float x) { float a_very_long_name_for_an_offset = 3; return 2 * x -a_very_long_name_for_an_offset; } /* b */
        """  # noqa: E501
        source = "gemm_fn g = f; for (int i = ARG_INPUT; i < 4; i++) output0[i] = g(input0[i]);"

        def output_types(self, inputs, quantization):
            return [inputs[0]]

        def compute(self, values, inputs, outputs):
            return [2 * values[0] - 3]

    builder = me.GraphBuilder("net", (1, 4)).set_input("Twice", "Input")
    builder.add_op("weights", "Constant", value=np.ones((4, 4), np.float32))
    builder.set_inputs("FullyConnected", ["Twice", "weights"]).set_output("FullyConnected")
    assert_matches_reference(builder.build(), target="cortex-m4")
