"""The drivers of the microfrontend's stages are their reference kernels, with other loops."""

from collections.abc import Iterator

from micro_engine.kernels.candidate import Candidate
from micro_engine.kernels.drivers.driver import Drivers
from micro_engine.kernels.layers.microfrontend import BandStage, Scaling
from micro_engine.kernels.microkernel import Microkernel
from micro_engine.kernels.prototypes.microfrontend import Scaler
from micro_engine.kernels.reference import microfrontend


def scale(layer: Scaling, scaler: Scaler) -> Iterator[Candidate]:
    return microfrontend.auto_scale(layer.node, scaler)


def stage(layer: BandStage, loop: Microkernel) -> Iterator[Candidate]:
    return microfrontend.band_stage(layer.node, loop)


DRIVERS: Drivers = {(Scaling, Scaler): scale, (BandStage, Microkernel): stage}
