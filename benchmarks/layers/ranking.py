"""Top-k, suppression and regions, on noise of which a few percent pass the threshold."""

from collections.abc import Iterator

from layers import Case, Net, variable
from micro_engine import ops


def cases() -> Iterator[Case]:
    boxes = variable("float32", 1, 2000, 4)
    for title, op, *inputs in [
        ("top 5 of 1000, int8", ops.TopK(5), variable("int8", 1, 1000, scale=0.1)),
        ("top 5 of 1000, float32", ops.TopK(5), variable("float32", 1, 1000)),
        (
            "suppression of 2000 boxes, int8",
            ops.NonMaxSuppression(10, 0.5, 120),
            boxes,
            variable("int8", 1, 1, 2000, scale=0.1),
        ),
        (
            "connected regions of 24x24x2, int8",
            ops.ConnectedRegions(10, 120),
            variable("int8", 24, 24, 2, scale=0.1),
        ),
    ]:
        net = Net()
        net(op, *inputs)
        yield Case(f"ranking: {title}", net.graph(), inputs[-1].type.size, "score")
