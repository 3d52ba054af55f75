from itertools import product

import numpy as np

from micro_engine.lowering.sharing import Way, cheapest_together


def ways(*pairs):
    return [Way(cost, number, frozenset(parts)) for number, (cost, parts) in enumerate(pairs)]


def total(chosen, prices):
    parts = set().union(*(way.parts for way in chosen))
    return sum(way.cost for way in chosen) + sum(prices[part] for part in parts)


def test_a_part_that_no_layer_would_pay_for_alone_is_shared_once_enough_can_use_it():
    def chosen(count):
        layers = [ways((0, [1 + layer]), (5, [0])) for layer in range(count)]
        return cheapest_together(layers, [100] + [40] * count)

    assert chosen(2) == [0, 0]  # 80 against 110
    assert chosen(3) == [1, 1, 1]  # 120 against 115


def test_layers_leave_a_part_together_that_none_would_leave_alone():
    assert cheapest_together([ways((0, [0]), (30, []))] * 3, [100]) == [1, 1, 1]


def test_the_total_is_close_to_the_least_of_all_combinations():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(40):
        prices = rng.integers(0, 100, 8).tolist()
        layers = [
            ways(*((int(rng.integers(60)), rng.integers(0, 8, 2).tolist()) for _ in range(4)))
            for _ in range(4)
        ]
        numbers = cheapest_together(layers, prices)
        found = total([each[n] for each, n in zip(layers, numbers, strict=True)], prices)
        ratios.append(found / min(total(chosen, prices) for chosen in product(*layers)))
    assert np.mean(ratios) < 1.01
