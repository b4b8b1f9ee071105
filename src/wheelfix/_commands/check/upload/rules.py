"""All that an upload to PyPI fails on, as far as the wheel alone decides it."""

from wheelfix._commands.check.upload.archive import archive_faults
from wheelfix._commands.check.upload.metadata import metadata_faults
from wheelfix._model.findings import Finding
from wheelfix._wheel.wheel import Wheel


def upload_faults(wheel: Wheel) -> list[Finding]:
    """Find what PyPI would reject, size aside. Only PyPI knows if the name is the uploader's and the version unused."""
    return [*archive_faults(wheel), *metadata_faults(wheel)]
