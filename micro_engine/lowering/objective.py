"""What the compiler minimises when it chooses a kernel. It sees a `Cost`, and no kernel."""

from dataclasses import dataclass

from micro_engine.kernels import Cost


@dataclass(frozen=True)
class Objective:
    """The weights that reduce a `Cost` to one number, in cycles."""

    # All layers reuse the same scratch RAM, so it is weighed against each layer's own time.
    doubling_scratch_bytes: float  # this much scratch costs as much as doubling the time
    flash_price: float = 0  # the cycles that a byte of flash has to save
    wait_cycles: float = 0  # for each byte that is read from flash

    def __call__(self, cost: Cost) -> float:
        time = cost.cycles + self.wait_cycles * cost.flash_read_bytes
        scratch = time * cost.scratch_bytes / self.doubling_scratch_bytes
        return time + scratch + self.flash_price * cost.flash_bytes


SPEED = Objective(100_000)  # each KiB of scratch has to make its layer 1% faster
LOW_RAM = Objective(2048)  # each KiB has to make it 50% faster

# The prices to try, in turn, where a limit on flash is not met. At the last, only size counts.
FLASH_PRICES = (*(2.0**exponent for exponent in range(-1, 13)), 1e9)
