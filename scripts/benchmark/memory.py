"""Print the peak memory of one repair's own process, and that of its largest patchelf, in MiB. Needs GNU time.

python scripts/benchmark/memory.py WHEEL [OPTION...]
"""

import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from wheelfix._elf import tools
from wheelfix._frontend.cli.console import Console
from wheelfix._frontend.cli.main import main as wheelfix


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # A child's peak starts from its parent's, so patchelf is run by a small program that measures it.
        wrapper, log = Path(folder, "patchelf"), Path(folder, "kibibytes")
        command = ["time", "--format=%M", "--append", f"--output={log}", shutil.which("patchelf") or "patchelf"]
        wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        wrapper.chmod(0o700)
        log.write_text("0\n")
        # --patchelf would also give it the files that wheelfix edits by itself.
        tools._installed_patchelfs = lambda: iter([str(wrapper)])
        words = ["repair", "--quiet", "--wheel-dir", folder, *sys.argv[1:]]
        if status := wheelfix(words, Console(sys.stderr, sys.stderr, os.environ), os.environ):
            sys.exit(status)
        patchelf = max(map(int, log.read_text().split()))
    (own,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(int(own) >> 10, patchelf >> 10)


if __name__ == "__main__":
    main()
