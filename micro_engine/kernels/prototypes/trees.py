"""The prototype of a function in assembly that walks decision trees."""

from micro_engine.kernels.source import Prototype

WALK = Prototype(
    "me_walk_fn",
    "const int32_t *keys, uint32_t *results, const uint32_t *table",
    "Walks every tree. It adds each vote to `results`, or else lists there what each tree gives.",
)
