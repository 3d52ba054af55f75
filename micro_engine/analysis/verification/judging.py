"""Compares the runs of a model's generated C with an oracle's.

Where the two differ, the graph's NumPy reference shows which is wrong, and at which layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from micro_engine import ops
from micro_engine.analysis.verification.differences import (
    Difference,
    Gap,
    Run,
    Sample,
    first_difference,
    gap,
    tolerance_of,
)
from micro_engine.analysis.verification.faults import known_fault
from micro_engine.analysis.verification.oracles import Oracle, OracleFailed
from micro_engine.analysis.verification.stepping import run_library, with_all_sources
from micro_engine.analysis.verification.subject import Subject
from micro_engine.analysis.verification.unused_rows import define_unused_rows
from micro_engine.compiler import Model, compile_for_debugging
from micro_engine.graph import Evaluator, Graph
from micro_engine.progress import tracked

REFERENCE = "micro-engine's NumPy reference"


@dataclass(frozen=True)
class Verdict:
    passed: bool
    oracle: str
    details: Sequence[str] = ()


@dataclass
class Judge:
    model: Model
    samples: Sequence[Sample]
    runs: Sequence[Run]  # of the model's C
    notes: list[str]  # on each oracle that was set aside

    def by_reference(self) -> Verdict:
        return self._against_reference() or Verdict(True, REFERENCE)

    def by_oracles(self, oracles: Sequence[Oracle], subject: Subject) -> Verdict:
        """Ask the oracles in turn. The C passes as soon as one agrees with it."""
        dissenters = []
        for oracle in oracles:
            try:
                theirs = self._ask(oracle, subject)
            except OracleFailed as error:
                self.notes.append(f"{oracle.title} cannot run this model: {error}")
                continue
            if not (apart := self._output_gap(theirs)):
                return Verdict(True, oracle.title)
            self.notes.append(f"against {oracle.title}, in {apart[0]}, {apart[1]}")
            dissenters.append((oracle, theirs))
            if len(dissenters) == 1 and (strayed := self._against_reference()):
                return strayed
        if not dissenters:
            return self.by_reference()
        verdicts = [verdict for each in dissenters if (verdict := self._weigh(subject, *each))]
        return max(verdicts, key=lambda each: each.passed, default=Verdict(True, REFERENCE))

    def _ask(self, oracle: Oracle, subject: Subject, layers: bool = False) -> list[Run]:
        runs = oracle.run(subject, self.samples, layers=layers)
        # A run that a CIRCULAR_BUFFER ends early has no results to compare.
        if (period := self.model._graph.period) > len(runs):
            raise OracleFailed(f"its first outputs come in run {period}, so give more samples")
        runs = [
            _with_label_indices(self.model._graph, run) if run.outputs else ours
            for run, ours in zip(runs, self.runs, strict=True)
        ]
        return define_unused_rows(oracle.suffix, subject.path, self.model._graph, runs)

    def _output_gap(self, others: Sequence[Run]) -> tuple[str, Gap] | None:
        graph = self.model._graph
        producers = {tensor: node for node in graph.nodes for tensor in node.outputs}
        tolerances = [tolerance_of(producers.get(port.tensor)) for port in graph.outputs]
        for number, (ours, theirs) in enumerate(zip(self.runs, others, strict=True)):
            for index, tolerance in enumerate(tolerances):
                if apart := gap(ours.outputs[index], theirs.outputs[index], tolerance):
                    return f"sample {number}, output {index}", apart
        return None

    def _against_reference(self) -> Verdict | None:
        """A failing verdict if the C differs from the NumPy reference, and otherwise None."""
        graph, evaluate = self.model._graph, Evaluator(self.model._graph)
        with tracked(self.samples, "Running the reference") as samples:
            outputs = self._output_gap([Run(list(evaluate(*each)), {}) for each in samples])
        if not outputs:
            return None
        stepped = run_library(self.model, self.samples, layers=True)
        # The outputs under test are those of the plain run.
        runs = [Run(a.outputs, b.layers) for a, b in zip(self.runs, stepped, strict=True)]
        if not (found := first_difference(graph, self.samples, runs)):
            self.notes.append(f"rounding in floats adds up: in {outputs[0]}, {outputs[1]}")
            return None
        has_fft = any(isinstance(node.op, ops.RealFft) for node in graph.nodes)
        if (graph.sensors or has_fft) and self._is_rounding_in_steps():
            self.notes.append(f"rounding in the features adds up: in {outputs[0]}, {outputs[1]}")
            return None
        remarks = []
        if len(found.suspects) > 1:
            debugged = run_library(compile_for_debugging(self.model), self.samples, layers=True)
            closer = first_difference(graph, self.samples, debugged)
            if closer and closer.suspects < found.suspects:
                remarks.append(
                    "this build never holds every layer whole, so a --debug one was used"
                )
                found = closer
        return Verdict(
            False, REFERENCE, [*_describe(found), *remarks, "in {}, {}".format(*outputs)]
        )

    def _is_rounding_in_steps(self) -> bool:
        """Whether a build that shows all inner stages gives the same outputs, with each layer
        right on its own inputs. A logarithm magnifies the rounding of the FFT before it."""
        graph = with_all_sources(self.model._graph)
        debugging = compile_for_debugging(replace(self.model, _graph=graph))
        runs = run_library(debugging, self.samples, layers=True)
        return not self._output_gap(runs) and not first_difference(graph, self.samples, runs)

    def _weigh(self, subject: Subject, oracle: Oracle, theirs: list[Run]) -> Verdict | None:
        """The verdict on an oracle that differs from both the C and the NumPy reference.

        None if the difference is a known fault of that oracle, which is then set aside.
        """
        try:
            theirs = self._ask(oracle, subject, layers=True)
        except OracleFailed as error:
            self.notes.append(f"{oracle.title} cannot show its layers: {error}")
        graph = self.model._graph
        if not (found := first_difference(graph, self.samples, theirs)):
            return Verdict(True, oracle.title, ["each layer is within rounding error"])
        if reason := known_fault(oracle, subject, graph, found, self.samples, self.runs, theirs):
            self.notes.append(
                f"{oracle.title} is set aside: {reason}. At {found.layer}, {found.gap}"
            )
            return None
        doubt = f"the C agrees with {REFERENCE}, so the fault is in our importer or in the oracle"
        return Verdict(False, oracle.title, [*_describe(found, "the oracle's "), doubt])


def _with_label_indices(graph: Graph, run: Run) -> Run:
    """An oracle's run, with each label that it gives as text turned into its index."""
    labels, outputs = {each.port: each.labels for each in graph.answers}, list(run.outputs)
    for at, (port, value) in enumerate(zip(graph.outputs, outputs, strict=False)):
        if value.dtype.kind == "U":
            outputs[at] = (value[..., None] == labels.get(port.name, ("",))).argmax(-1)
    return run._replace(outputs=outputs)


def _describe(found: Difference, whose: str = "its ") -> list[str]:
    lines = [
        f"first layer that differs: {found.layer}, in sample {found.sample}",
        f"of {whose}output, {found.gap}",
    ]
    if len(found.suspects) > 1:
        lines.append(f"the fault is in one of: {', '.join(map(str, sorted(found.suspects)))}")
    return lines
