"""A PEP 517 backend that builds with the one named in `[tool.wheelfix] backend`, then repairs the wheel.

The optional hooks of PEP 517 and PEP 660 exist here exactly when that backend has them.
"""

import importlib
import os
import sys
from collections.abc import Mapping
from typing import Any

from wheelfix._frontend import hooks as _hooks
from wheelfix._model.errors import usage as _usage

_OPTIONAL = (
    "get_requires_for_build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_editable",
    "prepare_metadata_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "build_editable",
    # The exception by which build_sdist says that it cannot.
    "UnsupportedOperation",
)


def build_wheel(
    wheel_directory: str, config_settings: Mapping[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    """Put the repaired wheel, and no other, in `wheel_directory`."""
    build, hook = _wrapped().build_wheel, _hooks.active_hook()
    if hook is None:
        return str(build(wheel_directory, config_settings, metadata_directory))
    destination = os.path.abspath(wheel_directory)
    with hook.staging() as folder:
        # A repair leaves METADATA and the entry points as they are, so they still match metadata_directory.
        return hook.deliver(os.path.join(folder, build(folder, config_settings, metadata_directory)), destination)


def build_sdist(sdist_directory: str, config_settings: Mapping[str, Any] | None = None) -> str:
    """Build the wrapped backend's sdist, unchanged."""
    return str(_wrapped().build_sdist(sdist_directory, config_settings))


def __getattr__(name: str) -> Any:
    # Where an attribute is missing, front ends use their own fallback.
    if name in _OPTIONAL:
        return getattr(_wrapped(), name)
    # For an in-tree backend that starts with `from wheelfix.backend import *`.
    if name == "__all__":
        backend = _wrapped()
        return ["build_wheel", "build_sdist", *(hook for hook in _OPTIONAL if hasattr(backend, hook))]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _wrapped() -> Any:
    """Import the backend that [tool.wheelfix] names, or end the build."""
    with _hooks.failing_the_build():
        path, values = _hooks.project_settings()
        name = values.get("backend")
        if not name:
            remedy = 'move the old build-backend there, as in backend = "setuptools.build_meta"'
            raise _usage(f"{path}: [tool.wheelfix] names no backend for wheelfix.backend to wrap", remedy)
        module, colon, attributes = name.partition(":")
        if not all(part.isidentifier() for part in f"{module}{colon and '.'}{attributes}".split(".")):
            remedy = "write what build-backend had, such as mesonpy or scikit_build_core.build"
            raise _usage(f"{path}: the backend {name} is not MODULE or MODULE:OBJECT", remedy)
        sys.path[:0] = [folder for folder in values.get("backend_path", ()) if folder not in sys.path]
        try:
            backend = importlib.import_module(module)
        except ImportError as cause:
            remedy = "add its package to [build-system] requires, or its folder to [tool.wheelfix] backend-path"
            raise _usage(f"{path}: cannot import the backend {name}: {cause}", remedy) from cause
        found: Any = backend
        for attribute in attributes.split(".") if colon else ():
            found = getattr(found, attribute, None)
        build = getattr(found, "build_wheel", None)
        if build is None or build is build_wheel:
            problem = "has no build_wheel" if build is None else "is wheelfix's own"
            remedy = "name the one that compiles the project, such as setuptools.build_meta"
            raise _usage(f"{path}: the backend {name} {problem}", remedy)
        return found
