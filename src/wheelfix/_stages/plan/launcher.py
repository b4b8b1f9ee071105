"""The launcher script that replaces a program which moved from bin/ to site-packages."""

# Installers replace the first line with the environment's interpreter.
_LAUNCHER = """\
#!python
# Written by wheelfix. The program lives in site-packages, beside the libraries that it needs.
import os
import sys

PROGRAM = {program}

here = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != here]
import signal

prefix = os.path.dirname(here)
python = "python%d.%d%s" % (sys.version_info[:2] + ("t" * ("t" in getattr(sys, "abiflags", "")),))
# The installation that holds this launcher comes first: a venv, --user or --prefix, then --target.
sites = [("lib", "site-packages"), ("lib64", "site-packages"), ("lib", "dist-packages")]
near = [os.path.join(prefix, lib, python, site) for lib, site in sites] + [prefix]
for folder in near + sys.path:
    path = os.path.join(folder, PROGRAM)
    if os.path.isfile(path):
        # Python ignores these signals, and the program would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        try:
            os.execv(path, sys.argv)
        except OSError as error:
            sys.exit("cannot run %r: %s" % (path, error.strerror))
sys.exit("cannot find %r in site-packages; reinstall its package" % PROGRAM)
"""


def launcher(program: str) -> bytes:
    """Return the launcher for a path under site-packages. The path enters as an ASCII literal, never as code."""
    return _LAUNCHER.format(program=ascii(program)).encode()
