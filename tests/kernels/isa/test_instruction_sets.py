"""No microkernel is dropped unseen."""

from pathlib import Path

from micro_engine.kernels import drivers, isa
from micro_engine.kernels.layers import layers_of
from micro_engine.kernels.layers.four_bits import four_bit_layers
from micro_engine.targets import TARGETS
from tests.support.nodes import GROUPS, nodes


def test_every_microkernel_is_in_a_set_and_every_set_has_a_target():
    root = Path(isa.__file__).parent
    folders = {
        ".".join(path.parent.relative_to(root).parts)
        for path in root.rglob("*.py")
        if "\ndef microkernels(" in path.read_text() and path.parent != root
    }
    assert folders == {folder for folder, _ in isa.INSTRUCTION_SETS.values()}
    named = {name for target in TARGETS.values() for name in target.instruction_sets}
    assert named == set(isa.INSTRUCTION_SETS)


def test_the_nodes_that_try_every_candidate_reach_every_microkernel():
    found = [node for group in GROUPS for node, _ in nodes(group)]
    layers = [layer for node in found for layer in (*layers_of(node), *four_bit_layers(node))]
    for name, (_, arguments) in isa.INSTRUCTION_SETS.items():
        for kind, microkernels, _ in isa.sources_of(name):
            accepted = (
                any(drivers.drive(layer, microkernel))
                for layer in layers
                if isinstance(layer, kind)
                for microkernel in microkernels(layer, *arguments)
            )
            assert any(accepted), f"no node reaches {microkernels.__module__} for {name}"
