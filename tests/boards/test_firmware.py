"""Every board's firmware builds and fits, in files that its tools take."""

import io
import struct

import numpy as np
import pytest
from intelhex import IntelHex

import micro_engine as me
from micro_engine.boards import build_firmware, compile_options, load_board, rp2040, shipped_boards
from micro_engine.boards.firmware import firmware_sources
from micro_engine.limits import flash_bytes, ram_bytes
from tests.support.libraries import dense_pair
from tests.support.networks import network


@pytest.mark.parametrize("name", shipped_boards())
def test_the_firmware_stays_within_what_the_limits_set_aside(name):
    board = load_board(name)
    options = compile_options(board, {})
    model = me.compile(dense_pair(), **options)
    firmware, program = build_firmware(model, board), model._program
    assert model.image in firmware.image
    assert firmware.ram_bytes - ram_bytes(program) <= board.ram.bytes - options["ram_limit"]
    beside_the_model = len(firmware.image) - flash_bytes(program, model.image)
    assert beside_the_model <= board.flash.bytes - options["flash_limit"]


def test_the_files_hold_the_same_bytes(command, model_file, tmp_path):
    command(f"flash {model_file} --board pico --build-only -o out")
    files = {path.suffix: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    image = files[".bin"]
    assert files[".elf"].startswith(b"\x7fELF") and image in files[".elf"]
    records = IntelHex(io.StringIO(files[".hex"].decode()))
    assert (records.minaddr(), records.tobinstr()) == (0x1000_0000, image)

    blocks = list(struct.iter_unpack("<8s6I256s220x4s", files[".uf2"]))
    for number, (start, *words, _, end) in enumerate(blocks):
        assert (start, end) == (b"UF2\nWQ]\x9e", b"\x30\x6f\xb1\x0a")
        assert words == [0x2000, 0x1000_0000 + 256 * number, 256, number, len(blocks), 0xE48BFF56]
    assert b"".join(block[-2] for block in blocks) == image + bytes(-len(image) % 256)

    assert rp2040.checksum(b"123456789") == 0x0376E6E7  # the check value of CRC-32/MPEG-2
    assert rp2040.checksum(image[:252]) == int.from_bytes(image[252:256], "little")


def test_the_pico_2s_file_is_of_the_family_for_secure_arm_code(flash, tmp_path):
    flash("--build-only", "pico2")
    blocks = (tmp_path / "firmware/accumulator-pico2.uf2").read_bytes()
    assert set(struct.iter_unpack("<28xI480x", blocks)) == {(0xE48BFF59,)}


def test_the_boards_memory_limits_the_compile(board_file):
    graph = network(4)
    fastest = ram_bytes(me.compile(graph, target="cortex-m0plus")._program)
    board = load_board(board_file("microbit", ("kib = 16", f"kib = {fastest // 1024}")))
    firmware = build_firmware(me.compile(graph, **compile_options(board, {})), board)
    assert firmware.ram_bytes <= board.ram.bytes < fastest
    assert compile_options(board, {"ram_limit": 100})["ram_limit"] == 100


@pytest.mark.parametrize(("old", "kind"), [("kib = 128", "RAM"), ("kib = 1024", "flash")])
def test_firmware_that_does_not_fit_is_refused(summing, board_file, old, kind):
    board = load_board(board_file("stm32f4-discovery", (old, "kib = 1")))
    with pytest.raises(
        me.Error, match=f"not fit mine: .* bytes of {kind}, and the board has 1,024"
    ):
        build_firmware(summing, board)


def test_code_for_another_core_is_refused(summing):
    with pytest.raises(me.Error, match="microbit cannot run code for cortex-m4"):
        me.Engine(summing, board="microbit", port="unused")


def test_no_text_of_a_board_file_reaches_the_sources(summing, board_file, tmp_path):
    path = board_file("stm32f4-discovery", ("ST STM32F4DISCOVERY", "*/ } INCLUDE {{ 1 }} $(x)"))
    board = load_board(path.rename(tmp_path / "*{ odd.toml"))
    plain = load_board("stm32f4-discovery")
    assert firmware_sources(summing, board) == firmware_sources(summing, plain)


def test_a_chip_of_the_users_own_runs(summing, board_file, tmp_path, qemu):
    (tmp_path / "chip.c").write_text("""
        #include "me_firmware.h"
        volatile uint32_t uart = 0x40004000; /* start-up must copy this to RAM */
        uint32_t me_chip_start(void) {
            REGISTER(uart + 16) = 217;
            REGISTER(uart + 8) = 3;
            return 25000000;
        }
        void me_chip_put(uint8_t byte) {
            while (REGISTER(uart + 4) & 1) {}
            REGISTER(uart) = byte;
        }
        uint8_t me_chip_get(void) {
            while (!(REGISTER(uart + 4) & 2)) {}
            return REGISTER(uart);
        }""")
    path = board_file("mps2-an386", ('"mps2"', '"chip.c"'), ('name = "UART0"', ""))
    with me.Engine(summing, board=path, emulate=True) as engine:
        np.testing.assert_array_equal(engine([[1, 2]]), [[11, 22]])
