"""Make Linux wheels portable, and prove their tags.

The names below, `wheelfix.setuptools` and `wheelfix.backend` are public. Everything else may change.
"""

from wheelfix._model.version import VERSION

# The names are imported when first used: the command line must set up its signals before anything slow.
TYPE_CHECKING = False
if TYPE_CHECKING:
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
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'wheelfix' has no attribute {name!r}")
        from wheelfix._frontend import api
        from wheelfix._model import errors, findings, options, results
        from wheelfix._model import results as assessments

        modules = (api, assessments, errors, findings, options, results)
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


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
