"""A board on a pseudo-terminal: real firmware on QEMU, behind a line that misbehaves."""

import json
import os
import random
import select
import threading
from types import SimpleNamespace

import pytest
import serial

import micro_engine as me
from micro_engine.boards import protocol, serial_port
from micro_engine.boards.emulation import EmulatedBoard
from micro_engine.boards.serial_port import SerialPort
from tests.support.libraries import dense_pair

tty = pytest.importorskip("tty")

BOARD = "stm32f4-discovery"


class Cable:
    """Carries bytes between a pseudo-terminal and `board`, through `up` and `down`."""

    def __init__(self):
        self.master, self.slave = os.openpty()
        tty.setraw(self.slave)
        os.set_blocking(self.master, False)
        self.port, self.board = os.ttyname(self.slave), None
        self.up = self.down = lambda data: data
        self.is_plugged = True
        self.thread = threading.Thread(target=self.carry)
        self.thread.start()

    def carry(self):
        while self.is_plugged:
            ends = [self.master, *([self.board._socket] if self.board else [])]
            ready = select.select(ends, [], [], 0.01)[0]
            if self.master in ready:
                data = self.up(os.read(self.master, 4096))
                if self.board:
                    self.board.send(data)
            has_data = self.board and self.board._socket in ready
            data = self.down(self.board.receive() if has_data else b"")
            if select.select([], [self.master], [], 0)[1]:
                os.write(self.master, data)
        os.close(self.master)

    def unplug(self):
        self.is_plugged = False
        self.thread.join(60)


@pytest.fixture
def cable(monkeypatch):
    monkeypatch.setattr(SerialPort, "patience", 0.2)
    cable = Cable()
    yield cable
    cable.unplug()
    os.close(cable.slave)
    if cable.board:
        cable.board.close()


@pytest.fixture
def flashed(cable, firmware, monkeypatch, qemu):
    monkeypatch.setattr(SerialPort, "patience", 60)
    cable.board = EmulatedBoard(firmware)
    return cable


def connect(model, cable):
    return me.Engine(model, board=BOARD, port=cable.port)


def test_profile_gives_the_boards_own_cycles(flashed, command, model_file):
    profile = json.loads(
        command(f"profile {model_file} --board {BOARD} --port {flashed.port} --json")
    )
    assert profile["unit"] == "measured cycles"
    # QEMU has no PLL, so the firmware stays on the 16 MHz oscillator, and says so.
    assert profile["milliseconds"] == pytest.approx(profile["cost"] / 16_000)


def test_noise_is_retried_and_no_run_is_made_twice(flashed, summing, monkeypatch):
    monkeypatch.setattr(protocol, "_RESEND_SECONDS", 0)
    rng, damaged = random.Random(0), []

    def damage(data):
        """Of each 150 bytes or so, one is changed, lost or followed by another."""
        pieces = [bytes([byte]) for byte in data]
        for index, piece in enumerate(pieces):
            if rng.random() < 1 / 150:
                pieces[index] = rng.choice([rng.randbytes(1), b"", piece + rng.randbytes(1)])
                damaged.append(piece)
        return b"".join(pieces)

    with connect(summing, flashed) as engine:
        engine.register_input_data(0, [[1, 2]])
        flashed.up = flashed.down = damage
        for _ in range(3):
            engine.run()
        assert engine.get_output_data(0).tolist() == [[13, 26]]
        assert len(damaged) > 3

        flashed.up, flashed.down = lambda data: data * 2, lambda data: data
        engine.run()
        assert engine.get_output_data(0).tolist() == [[14, 28]]


def test_a_reset_in_mid_run_is_reported(flashed, firmware, summing):
    def reset(data):
        old, flashed.board, flashed.up = flashed.board, EmulatedBoard(firmware), lambda data: data
        old.close()
        return b""

    with connect(summing, flashed) as engine:
        engine.register_input_data(0, [[1, 2]])
        flashed.up = reset
        with pytest.raises(me.Error, match="the board was reset"):
            engine.run()
    with connect(summing, flashed) as engine:
        assert engine([[1, 2]]).tolist() == [[11, 22]]


def test_a_board_that_dies_or_is_unplugged_is_reported(flashed, summing):
    with connect(summing, flashed) as engine:
        engine._machine._line.patience, flashed.up = 0.2, lambda data: b""
        with pytest.raises(me.Error, match="has stopped answering"):
            engine.run()
    flashed.up = lambda data: data
    with connect(summing, flashed) as engine:
        flashed.unplug()
        with pytest.raises(me.Error, match="the port has failed"):
            engine.run()


def test_another_model_is_detected(flashed):
    with pytest.raises(me.Error, match="holds the model 'accumulator', not 'accumulator2'"):
        connect(me.compile(dense_pair(), target="cortex-m4", name="accumulator2"), flashed)
    with pytest.raises(me.Error, match="with other weights or options"):
        connect(me.compile(dense_pair(), target="cortex-m4", name="accumulator"), flashed)


@pytest.mark.parametrize(
    ("chatter", "message"),
    [
        (b"", "the board is silent; check"),
        (b"Hello, world\r\n", "is no answer; check"),
        (bytes(range(256)), "is no answer; check"),
        (bytes([protocol.Mark.BEAT]) * 2, "busy with an earlier run"),
    ],
    ids=["silence", "text", "every byte", "beats"],
)
def test_what_is_not_the_firmware_is_reported(cable, summing, chatter, message, monkeypatch):
    monkeypatch.setattr(SerialPort, "patience", 0.6)
    cable.down = lambda data: chatter
    with pytest.raises(me.Error, match=f"{BOARD} on {cable.port}: .*{message}"):
        connect(summing, cable)


def test_an_echo_is_no_answer(cable, summing):
    cable.up = lambda data: os.write(cable.master, data)
    with pytest.raises(me.Error, match="is no answer|is silent"):
        connect(summing, cable)


def test_a_wrong_or_busy_port_is_reported(cable, summing, tmp_path):
    with pytest.raises(me.Error, match="there is no such port"):
        me.Engine(summing, board=BOARD, port=tmp_path / "absent")
    (tmp_path / "notes").write_text("kept")
    with pytest.raises(me.Error, match="is it a serial port"):
        me.Engine(summing, board=BOARD, port=tmp_path / "notes")
    assert (tmp_path / "notes").read_text() == "kept"
    other = SerialPort(cable.port, 115_200)
    with pytest.raises(me.Error, match="another program has it open"):
        connect(summing, cable)
    other.close()


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("FileNotFoundError(2, 'File not found.', None, 2)", "there is no such port"),
        ("PermissionError(13, 'Access is denied.', None, 5)", "another program has it open"),
    ],
)
def test_a_wrong_or_busy_port_is_reported_on_windows(monkeypatch, cause, advice):
    def refuse(*_, **__):
        raise serial.SerialException(f"could not open port 'COM9': {cause}")

    monkeypatch.setattr(serial, "Serial", refuse)
    with pytest.raises(me.Error, match=f"cannot open the port: {advice}"):
        SerialPort("COM9", 115_200)


def test_no_usb_packet_exceeds_what_a_j_link_takes(flashed, summing, monkeypatch):
    """A driver may join writes that follow each other before the first has crossed the line."""
    packets, data = [0], bytes(range(256)) * 2

    def sleep(seconds):
        if seconds >= 10 * packets[-1] / 115_200:
            packets.append(0)

    with connect(summing, flashed) as engine:
        machine, port = engine._machine, engine._machine._line._port
        write, read = port.write, port.read

        def count(piece):
            packets[-1] += len(piece)
            return write(piece)

        monkeypatch.setattr(serial_port, "time", SimpleNamespace(sleep=sleep), raising=False)
        monkeypatch.setattr(port, "write", count)
        monkeypatch.setattr(port, "read", lambda size: (packets.append(0), read(size))[1])
        machine.write(address := machine.allocate(len(data)), data)
        assert machine.read(address, len(data)) == data
    assert 0 < max(packets) <= 64


class Beating:
    """A line to a board that beats for `seconds` of a clock of its own, and then answers."""

    baud, patience = 115_200, 3

    def __init__(self, seconds):
        self.now, self.seconds, self.requests = 0, seconds, []

    def monotonic(self):
        return self.now

    def send(self, data):
        self.requests.append(protocol.unframe(data[1:-1]))

    def receive(self):
        self.now += 0.125
        if self.now < self.seconds:
            return bytes([protocol.Mark.BEAT])
        return protocol.frame(b"\x80\0\0\0" + self.requests[0][4:12] + bytes(8))


def test_beats_keep_a_long_run_alive_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(protocol, "time", line := Beating(100))
    assert protocol.Link(line).call("me_run") == (0, 0)
    assert len(line.requests) == 1
    monkeypatch.setattr(protocol, "time", line := Beating(10_000))
    with pytest.raises(me.Error, match="still running after 600 s"):
        protocol.Link(line).call("me_run")
