"""Flashing through a debug probe, with pyOCD."""

from collections.abc import Callable
from typing import Any

from micro_engine.boards.board import Board
from micro_engine.boards.extra import flash_extra
from micro_engine.boards.firmware import Firmware
from micro_engine.boards.flashing import locks
from micro_engine.boards.flashing.verifying import WRITING_SHARE, check_erase_block, verify
from micro_engine.errors import Error, require

# What pyOCD needs before it can see each kind of probe
_NEEDS = {
    "cmsis-dap": "on Linux, a CMSIS-DAP probe needs pyOCD's udev rules",
    "j-link": "a J-Link needs SEGGER's J-Link software, whose library pyOCD loads",
    "st-link": "an ST-LINK needs ST's driver on Windows, and pyOCD's udev rules on Linux",
}


def write(
    firmware: Firmware, probe_id: str | None, report: Callable[[float], None], *, unlock: bool
) -> None:
    with flash_extra():
        from pyocd.core import exceptions, helpers, session
        from pyocd.flash import loader

    board = firmware.board
    require(board.pyocd_target, f"{board.name} has no pyOCD target; use --gdb or --drive")
    options = {
        "target_override": board.pyocd_target,
        "auto_unlock": unlock,  # pyOCD's default is to erase a locked chip without asking
        "chip_erase": "sector",
        "cache.enable_memory": False,  # so that reading back reads the chip
    }
    target = None
    try:
        probes = helpers.ConnectHelper.get_all_connected_probes(blocking=False)
        try:
            connection = session.Session(_choose(probes, probe_id, board), options=options)
        except exceptions.TargetSupportError as error:
            remedy = f"`pyocd pack install {board.pyocd_target}` fetches its support"
            raise Error(f"pyOCD does not know {board.pyocd_target}; {remedy}") from error
        target = connection.target
        if unlock:
            locks.check_unlocking(board, target)
        with connection:
            locks.ensure_open(board, target, unlock=unlock)
            _check_sector(firmware, target)
            target.reset_and_halt()
            writer = loader.FlashLoader(connection, lambda done: report(WRITING_SHARE * done))
            writer.add_data(board.flash.start, firmware.image)
            writer.commit()
            verify(firmware, lambda *span: bytes(target.read_memory_block8(*span)), 4096, report)
            target.reset()
    except (exceptions.Error, OSError, ValueError, KeyError, AssertionError) as error:
        # pyOCD cannot finish connecting to a locked nRF52.
        if target and target.aps and not target.cores and not unlock:
            raise Error(f"the debug port shows no core; it seems that {locks.LOCKED}") from error
        raise Error(
            f"pyOCD failed: {error}. Check the board's power and cable, that it is a {board.name}, "
            "and that no debugger is using the probe"
        ) from error


def _check_sector(firmware: Firmware, target: Any) -> None:
    start = firmware.board.flash.start
    region = target.memory_map.get_region_for_address(start)
    if region is not None and region.is_flash and region.flash:
        sector = region.flash.get_sector_info(start)
        check_erase_block(firmware, sector.base_addr, sector.size)


def _choose(probes: list[Any], wanted: str | None, board: Board) -> Any:
    needs = _NEEDS.get(board.probe) or "; ".join(_NEEDS.values())
    other_ways = "--gdb or --drive" if board.drive_format else "--gdb"
    require(probes, f"no debug probe was found; check the USB cable ({needs}), or use {other_ways}")
    exact = [probe for probe in probes if probe.unique_id == wanted]
    matches = exact or [p for p in probes if (wanted or "").lower() in p.unique_id.lower()]
    listed = "".join(f"\n  {probe.unique_id}  {probe.description}" for probe in probes)
    require(matches, f"no probe has {wanted!r} in its ID. These are connected:{listed}")
    require(len(matches) == 1, f"choose one of these probes with --probe ID:{listed}")
    return matches[0]
