"""All that an upload to PyPI fails on, as far as the wheel alone decides it."""

from wheelfix._commands.check.upload.archive import archive_faults
from wheelfix._commands.check.upload.metadata import metadata_faults
from wheelfix._model import limits
from wheelfix._model.findings import Finding, error
from wheelfix._model.text import size_text
from wheelfix._wheel.wheel import Wheel


def upload_faults(wheel: Wheel) -> list[Finding]:
    """Find what PyPI would reject. Whether the name is the uploader's, and the version unused, only PyPI knows."""
    findings = [*archive_faults(wheel), *metadata_faults(wheel)]
    if wheel.reader.size > limits.PYPI_BYTES:
        message = f"the wheel is {size_text(wheel.reader.size)}, and PyPI rejects files over 100 MB by default"
        remedy = "try --strip, share large libraries through --provided-by, or ask PyPI for a higher limit"
        findings.append(error("over-pypi-limit", message, remedy=remedy))
    return findings
