"""Make Linux wheels portable, and prove their tags.

The names below, `wheelfix.setuptools` and `wheelfix.backend` are public. Everything else may change.
"""

from wheelfix._api import check, repair, show
from wheelfix._errors import BadWheelError, MachineError, RefusedError, UsageError, WheelfixError
from wheelfix._findings import Finding
from wheelfix._options import Options
from wheelfix._results import CheckResult, Library, RepairResult, Rung, ShowResult
from wheelfix._version import VERSION

__version__ = VERSION
__all__ = [
    "BadWheelError",
    "CheckResult",
    "Finding",
    "Library",
    "MachineError",
    "Options",
    "RefusedError",
    "RepairResult",
    "Rung",
    "ShowResult",
    "UsageError",
    "WheelfixError",
    "check",
    "repair",
    "show",
]
