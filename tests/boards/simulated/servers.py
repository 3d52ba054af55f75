"""The real OpenOCD and pyOCD as GDB servers for a simulated chip. Each yields its port."""

import re
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

from pyocd.core.session import Session
from pyocd.gdbserver import GDBServer

from tests.boards.simulated.debug_port import IDCODE, DebugPort, Probe, serve_jtag
from tests.support.commands import need

# With these the memory map outgrows 512 bytes, as that of an STM32F4 does.
_MORE_BANKS = """
    flash bank chip.uicr nrf5 0x10001000 0 0 0 chip.cpu
    flash bank chip.alias virtual 0x60000000 0 0 0 chip.cpu chip.flash"""


@contextmanager
def serving(serve):
    """The port of a loopback server that takes one connection."""

    def accept():
        with suppress(OSError), server.accept()[0] as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            serve(connection)

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        thread = threading.Thread(target=accept)
        thread.start()
        try:
            yield server.getsockname()[1]
        finally:
            thread.join(60)


@contextmanager
def openocd(chip, driver="nrf5", then=""):
    """The chips' own scripts cannot be used: `remote_bitbang` has only JTAG, and they want SWD."""
    need("openocd")
    with serving(lambda connection: serve_jtag(connection, DebugPort(chip))) as port:
        script = f"""
            adapter driver remote_bitbang; remote_bitbang host 127.0.0.1; remote_bitbang port {port}
            bindto 127.0.0.1; gdb_port 0; tcl_port disabled; telnet_port disabled
            jtag newtap chip cpu -irlen 4 -expected-id {IDCODE}
            dap create chip.dap -chain-position chip.cpu
            target create chip.cpu cortex_m -dap chip.dap
            chip.cpu configure -work-area-phys 0x20000000 -work-area-size 0x4000
            cortex_m reset_config sysresetreq
            flash bank chip.flash {driver} {chip.flash_start} 0 0 0 chip.cpu
            {_MORE_BANKS if driver == "nrf5" else ""}
            init; {then}; echo ready"""
        line, said = ["openocd", "-c", script], ""
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
            try:
                while not said.endswith("ready\n"):
                    said += (more := process.stderr.readline())
                    assert more, said
                yield int(re.search(r"port (\d+) for gdb", said)[1])
            finally:
                process.kill()


@contextmanager
def pyocd(chip):
    options = {"target_override": "nrf52840", "gdbserver_port": 0, "telnet_port": 0}
    with Session(
        Probe(chip), options=options, no_config=True, resume_on_disconnect=False
    ) as opened:
        server = GDBServer(opened, core=0)
        server.start()
        try:
            yield server.port
        finally:
            server.stop()
