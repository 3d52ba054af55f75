"""What the compiler minimises when it chooses a kernel or a plan. It sees costs, no kernel."""

from dataclasses import dataclass

from micro_engine.kernels import Cost


@dataclass(frozen=True)
class Objective:
    """The weights that reduce a `Cost` to one number, in cycles."""

    # All layers reuse the same scratch RAM, so it is weighed against each layer's own time.
    doubling_scratch_bytes: float  # this much scratch costs as much as doubling the time
    flash_price: float = 0  # the cycles that a byte of flash has to save
    wait_cycles: float = 0  # for each byte that is read from flash

    def time(self, cost: Cost) -> float:
        return cost.cycles + self.wait_cycles * cost.flash_read_bytes

    def __call__(self, cost: Cost) -> float:
        time = self.time(cost)
        scratch = time * cost.scratch_bytes / self.doubling_scratch_bytes
        return time + scratch + self.flash_price * cost.flash_bytes


SPEED = Objective(100_000)  # each KiB of scratch has to make its layer 1% faster
LOW_RAM = Objective(2048)  # each KiB has to make it 50% faster
LEAST_RAM = Objective(128)  # for a limit on RAM that nothing else meets
IDLE_RAM = Objective(2_000_000)  # for RAM that the plan has anyway, so only ties go to the smaller

# A plan's RAM is its fullest moment's, so that is weighed against the time of the whole model. What
# counts is time * RAM ** exponent: 1% more RAM has to save this many percent of the time.
RAM_EXPONENTS = {"speed": 0.1, "ram": 1.5}

# `--optimize flash` minimises time * flash ** exponent, again for the whole model.
FLASH_EXPONENT = 10

# The prices to try, in turn, where a limit on flash is not met. At the last, only size counts.
FLASH_PRICES = (*(2.0**exponent for exponent in range(-1, 13)), 1e9)
