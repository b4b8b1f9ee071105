"""Run the command line in a fork of a process that has already imported it. Importing is most of a small run's time.

Each run is still a process of its own, with its own environment, folder and exit status.
"""

import atexit
import gc
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from collections import deque
from pathlib import Path

TIMEOUT = 600
#: Variables that start like this act as a process starts, so a fork would not obey them.
_AT_START = ("PYTHON", "LC_", "LANG", "TZ", "LD_PRELOAD", "LD_AUDIT", "LD_DEBUG", "COVERAGE")
_INHERITED = {key: value for key, value in os.environ.items() if key.startswith(_AT_START)}
#: Two take turns, since each has one hash seed, and a test that repeats a run should see another order of sets.
_servers = deque()
_lock = threading.Lock()


def can_run(env):
    """Tell whether a fork would behave as a new process with this environment. Coverage needs a new one."""
    at_start = {key: value for key, value in env.items() if key.startswith(_AT_START)}
    return at_start == _INHERITED and "COVERAGE_PROCESS_CONFIG" not in env


def run(arguments, env, cwd):
    """As subprocess.run of Python with these arguments, which start with -m or -c. The output is captured as text."""
    os.umask(umask := os.umask(0))
    with _lock, tempfile.TemporaryDirectory() as folder:
        server = _start(env) if len(_servers) < 2 else _servers.popleft()
        outputs = [os.path.join(folder, name) for name in ("stdout", "stderr")]
        print(json.dumps([arguments, env, os.path.abspath(cwd), umask, outputs]), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        _servers.append(server)
        return subprocess.CompletedProcess(arguments, status, *(Path(path).read_text() for path in outputs))


def _start(env):
    env = {key: value for key, value in env.items() if key != "LD_LIBRARY_PATH"}
    pipe = subprocess.PIPE
    server = subprocess.Popen([sys.executable, __file__], stdin=pipe, stdout=pipe, text=True, env=env, cwd="/")
    atexit.register(server.communicate)
    return server


def _serve():
    del sys.path[0]
    for name in ("_frontend.cli.main", "_frontend.cli.wheels", "_commands.wheelhouse", "_commands.check.command"):
        __import__(f"wheelfix.{name}")
    # Otherwise each fork's garbage collector would visit, and so copy, all that was imported.
    gc.freeze()
    for line in sys.stdin:
        if child := os.fork():
            print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        else:
            _become_the_command(*json.loads(line))
            return


def _become_the_command(arguments, env, cwd, umask, outputs):
    for number, path in enumerate([os.devnull, *outputs]):
        with open(path, "w" if number else "r") as file:
            os.dup2(file.fileno(), number)
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    os.umask(umask)
    signal.alarm(TIMEOUT)
    sys.path.insert(0, cwd)
    option, program, *sys.argv[1:] = arguments
    if option == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})


if __name__ == "__main__":
    _serve()
