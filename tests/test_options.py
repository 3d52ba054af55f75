import pytest

import micro_engine as me
from tests.support.samples import accumulator


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"taget": "cortex-m4"}, "no option 'taget'; choose among target, "),
        ({"target": ["host"]}, "must be a name"),
        ({"optimize": "size"}, "must be speed, ram or flash"),
        ({"name": 3}, "must be text"),
        ({"ram_limit": "48K"}, "must be in bytes"),
        ({"dump": True}, "must be a path"),
        ({"compatible_with": b"MENG"}, "must be a path"),
        ({"input_shapes": (1, 8)}, "must map the names of inputs to shapes"),
        ({"input_shapes": {"Input": 8}}, "must map the names of inputs to shapes"),
        ({"outputs": [3]}, "must be a list of names"),
        ({"plugins": "gain.py"}, "must be a list of paths"),
    ],
)
def test_a_mistaken_option_is_refused(options, message):
    with pytest.raises(me.Error, match=message):
        me.compile(accumulator(), **options)
