"""Has the zig of Linux stand in for zig.exe, which needs file locks that Wine lacks.

It is the same release, and gets the same arguments, in the same folder.
"""

import _winapi
import os
import subprocess
import tempfile
import time
from pathlib import Path

_run = subprocess.run
_SCRIPT = (
    'to=$1; shift; "$@" </dev/null >"$to/said" 2>&1; echo $? >"$to/new"; mv "$to/new" "$to/status"'
)


def run(command, **keywords):
    if isinstance(command, str) or Path(command[0]).name.lower() != "zig.exe":
        return _run(command, **keywords)
    # Wine starts a program of Linux, but can neither wait for it nor give it pipes.
    with tempfile.TemporaryDirectory(dir=os.environ["WINE_EXCHANGE"]) as folder:
        words = [Path(folder).as_posix().removeprefix("Z:"), os.environ["LINUX_ZIG"], *command[1:]]
        line = subprocess.list2cmdline(["Z:/bin/sh", "-c", _SCRIPT, "sh", *words])
        _winapi.CreateProcess(
            None, line, None, None, False, 0, None, str(keywords["cwd"]), subprocess.STARTUPINFO()
        )
        while not (status := Path(folder, "status")).exists():
            time.sleep(0.05)
        said = Path(folder, "said").read_bytes()
        return subprocess.CompletedProcess(command, int(status.read_text()), b"", said)


subprocess.run = run
