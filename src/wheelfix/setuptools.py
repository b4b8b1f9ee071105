"""A `bdist_wheel` command that delivers the repaired wheel: `cmdclass={"bdist_wheel": bdist_wheel}`."""

import os
from typing import TYPE_CHECKING

from wheelfix._frontend import hooks as _hooks

try:
    from setuptools.command.bdist_wheel import bdist_wheel as _bdist_wheel
except ImportError:
    # Before setuptools 70.1 the command was in wheel.
    if not TYPE_CHECKING:
        try:
            from wheel.bdist_wheel import bdist_wheel as _bdist_wheel
        except ImportError:
            raise ImportError("wheelfix.setuptools needs setuptools>=70.1, or an older one and wheel") from None

__all__ = ["bdist_wheel"]


class bdist_wheel(_bdist_wheel):
    """Build a wheel and repair it, with the settings in [tool.wheelfix]."""

    description = "create a wheel distribution and make it portable"

    def run(self) -> None:
        """Build the wheel in a temporary folder, and repair it into dist_dir."""
        hook = _hooks.active_hook()
        if hook is None:
            super().run()
            return
        dist_dir = self.dist_dir
        assert dist_dir is not None
        destination, listed = os.path.abspath(dist_dir), self.distribution.dist_files
        with hook.staging() as folder:
            self.dist_dir = folder
            try:
                super().run()
            finally:
                self.dist_dir = dist_dir
                # Later commands, such as an upload, take their files from this list.
                staged = [entry for entry in listed if os.path.dirname(entry[2]) == folder]
                listed[:] = [entry for entry in listed if entry not in staged]
            # Another base class may have renamed the wheel without telling the list.
            for name in sorted(name for name in os.listdir(folder) if name.endswith(".whl")):
                repaired = os.path.join(dist_dir, hook.deliver(os.path.join(folder, name), destination))
                listed += [(command, python, repaired) for command, python, _ in staged[:1]]
