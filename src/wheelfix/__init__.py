"""Make Linux wheels portable, and prove their tags.

The names below, `wheelfix.setuptools` and `wheelfix.backend` are public. Everything else may change.
"""

from wheelfix._frontend.api import check, repair, show, test
from wheelfix._model.errors import BadWheelError, MachineError, RefusedError, UsageError, WheelfixError
from wheelfix._model.findings import Finding
from wheelfix._model.options import Options
from wheelfix._model.results import (
    AddedFile,
    CheckResult,
    DataPath,
    Library,
    Part,
    RepairResult,
    Rung,
    Saving,
    ShowResult,
    TestResult,
)
from wheelfix._model.version import VERSION

__version__ = VERSION
__all__ = [
    "AddedFile",
    "BadWheelError",
    "CheckResult",
    "DataPath",
    "Finding",
    "Library",
    "MachineError",
    "Options",
    "Part",
    "RefusedError",
    "RepairResult",
    "Rung",
    "Saving",
    "ShowResult",
    "TestResult",
    "UsageError",
    "WheelfixError",
    "check",
    "repair",
    "show",
    "test",
]
