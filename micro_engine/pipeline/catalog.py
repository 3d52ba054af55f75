"""The steps by name. Where `like` chooses among several, they are listed by its value."""

from collections.abc import Mapping

from micro_engine.pipeline import spectral
from micro_engine.pipeline.boxes import DECODERS
from micro_engine.pipeline.frame import Frame
from micro_engine.pipeline.microfrontend import MicroSpeech, MicroWakeWord
from micro_engine.pipeline.normalize import Normalize
from micro_engine.pipeline.step import After, Before
from micro_engine.pipeline.top_k import TopClasses
from micro_engine.pipeline.trigger import Trigger
from micro_engine.pipeline.window import Window

BEFORE: dict[str, type[Before] | Mapping[str, type[Before]]] = {
    "frame": Frame,
    "microfrontend": {"micro_wake_word": MicroWakeWord, "micro_speech": MicroSpeech},
    "normalize": Normalize,
    "window": Window,
    **spectral.STEPS,
}
AFTER: dict[str, type[After] | Mapping[str, type[After]]] = {
    "boxes": DECODERS,
    "top_k": TopClasses,
    "trigger": Trigger,
}

# The key whose value chooses among a step's classes.
CHOOSERS = {"before": "like", "after": "decoder"}
