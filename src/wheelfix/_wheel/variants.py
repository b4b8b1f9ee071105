"""What a variant wheel (PEP 817 and PEP 825) declares in its variant.json."""

import re

from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import error
from wheelfix._wheel.names import WheelName


def declared_isa_level(name: WheelName, data: bytes | None) -> int:
    """Return the x86-64 level that installers ensure for this variant, of which 1 is the baseline.

    Without variant.json, what looked like a label is only a fault in the file name, and that raises BadWheelError.
    """
    if data is None:
        message = f"{name} is not a wheel's name: {name.variant} is no variant label, since there is no variant.json"
        remedy = "give it back the name that its build gave it: NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        raise BadWheelError(error("bad-name", message, file=str(name), remedy=remedy))
    import json

    try:
        levels = json.loads(data)["variants"][name.variant]["x86_64"]["level"]
        # A system needs to meet only one of a feature's values.
        return min(int(level[1]) if re.fullmatch("v[1-4]", level) else 1 for level in levels)
    except (ValueError, LookupError, TypeError, RecursionError):
        return 1
