"""A root that is ready to run programs: entered, with a virtual environment and a /tmp of its own."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wheelfix._commands.test.claims import python_name
from wheelfix._commands.test.entry import PROJECT, Entry
from wheelfix._commands.test.mounted import MountedHost
from wheelfix._commands.test.processor import QEMU, Processor
from wheelfix._commands.test.system import Root
from wheelfix._roots.environment import VirtualEnvironment
from wheelfix._roots.processes import Finished, clear_stage, run_limited
from wheelfix._runtime.paths import exists
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import writing

_VENV = "/venv"


class Machine:
    """Stands for a user's machine. `stage` is the folder that a program inside sees as /."""

    def __init__(self, root: Root, processor: Processor, entry: Entry, stage: Path, runtime: Runtime) -> None:
        self.root, self.processor, self.entry, self.stage, self._runtime = root, processor, entry, stage, runtime
        self.environment = VirtualEnvironment(stage / _VENV.lstrip("/"), _VENV, python_name(root.abi))
        self.files = MountedHost(stage, root.mounts)

    def run(self, words: Sequence[str], folder: str, seconds: int) -> Finished:
        """Run a program inside, with none of this machine's variables."""
        environ = {
            "PATH": ":".join([f"{_VENV}/bin", *self.root.programs]),
            "HOME": "/tmp",
            "VIRTUAL_ENV": _VENV,
            # After a crash or a timeout, the output still shows how far the test came.
            "PYTHONFAULTHANDLER": "1",
            "PYTHONUNBUFFERED": "1",
            # pytest keeps its cache there, and not in the project, where it would warn that it cannot write.
            "TOX_ENV_DIR": "/tmp",
        }
        return run_limited(self.entry.command(self.stage, folder, words), environ, seconds, self._runtime.workers.check)

    def seed_setuptools(self) -> None:
        """Add the setuptools that `python -m venv` would. It did until 3.12, and packages count on that."""
        site, name = self.environment.site_packages, python_name(self.root.abi)
        if int(name.removeprefix("python3.").removesuffix("t")) >= 12 or exists(site / "setuptools"):
            return
        prefix = os.path.dirname(os.path.dirname(self.files.resolve(self.root.python) or ""))
        # Debian and Fedora keep it apart from Python.
        folders = (f"{prefix}/lib*/{name}/ensurepip/_bundled", "/usr/share/python-wheels")
        wheels = (self.files.real(path) for folder in folders for path in self.files.glob(f"{folder}/setuptools-*.whl"))
        if wheel := next(wheels, None):
            self.environment.install(Path(wheel), self._runtime.workers.check)

    def allow_writing(self) -> None:
        """Let the test write to /tmp and to the environment as it is now."""
        for folder in (self.stage / "tmp", self.environment.folder):
            self.entry.allow_writing(folder)


@contextmanager
def start_machine(
    root: Root, processor: Processor, entry: Entry, project: Path | None, runtime: Runtime
) -> Iterator[Machine]:
    """Set a machine up, showing `project` at /project. When the block ends, its processes and files are gone."""
    stage = Path(runtime.scratch.path())
    extras = {path: source for path, source in ((PROJECT, project), (QEMU, processor.qemu)) if source}
    try:
        with writing(os.fspath(stage)):
            (stage / "tmp").mkdir(parents=True)
            (stage / "tmp").chmod(0o1777)
            entry.show(stage, root.mounts | extras)
        machine = Machine(root, processor, entry, stage, runtime)
        machine.environment.create(root.python, processor.command, root.shell)
        machine.allow_writing()
        yield machine
    finally:
        try:
            clear_stage(stage)
        except BaseException:
            # A signal came meanwhile. Further ones are ignored, so this time it finishes.
            clear_stage(stage)
            raise
