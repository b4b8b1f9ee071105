"""Read what an earlier repair recorded in the wheel, so that `check` and a second repair agree with it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, NamedTuple

from wheelfix._loader.graph import Graph
from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import error
from wheelfix._model.options import Options
from wheelfix._platforms.libraries import unhashed
from wheelfix._wheel.wheel import Wheel

SBOM_PATH = "sboms/wheelfix.cdx.json"
FORMAT = "1"
#: The names of the properties under the SBOM's `metadata`. docs/reference/sbom.md describes them.
FORMAT_KEY, LEFT_OUT_KEY, WAIVER_KEY = "wheelfix:format", "wheelfix:left-out:", "wheelfix:waiver"
DIFFERENCE_KEY, DATA_KEY = "wheelfix:retarget-difference", "wheelfix:include-data"
#: The options that waive a check. They are recorded, so that `check` and a second repair waive it too.
WAIVERS = ("allow_execstack", "disable_isa_ext_check")
#: The name, before its hash is added, of the library that redirects paths to shipped data.
REDIRECTOR = "libwheelfix-redirect.so"


class History(NamedTuple):
    """The record of earlier repairs. The defaults describe a wheel that has had none."""

    #: Each library left out on purpose, and why: "excluded", "driver" or "shared".
    left_out: Mapping[str, str] = MappingProxyType({})
    #: The original names of the libraries that were vendored.
    vendored: tuple[str, ...] = ()
    waivers: tuple[str, ...] = ()
    #: The whole SBOM, which a later repair extends.
    document: Mapping[str, Any] | None = None
    #: The values of --include-data that earlier repairs applied.
    data: tuple[str, ...] = ()

    def applied_to(self, options: Options) -> Options:
        """Add the earlier waivers to the options, unless the user now gives --clear-execstack."""
        waived: dict[str, Any] = dict.fromkeys(self.waivers, True)
        if options.clear_execstack:
            waived.pop("allow_execstack", None)
        return replace(options, **waived) if waived else options


def read_history(wheel: Wheel) -> History:
    """Parse the wheel's wheelfix SBOM. A wheel without one has an empty history."""
    data = wheel.read_metadata(SBOM_PATH)
    return History() if data is None else parse_history(data, f"{wheel.name.stem}.dist-info/{SBOM_PATH}")


def parse_history(data: bytes, name: str) -> History:
    """Parse a wheelfix SBOM, which errors call `name`."""
    try:
        document = json.loads(data)
        properties = [(_text(p["name"]), _text(p["value"])) for p in document["metadata"]["properties"]]
        version = dict(properties)[FORMAT_KEY]
        if version != FORMAT:
            message = f"{name} is in format {version}, and this wheelfix knows only {FORMAT}"
            raise BadWheelError(error(Code.BAD_METADATA, message, file=name, remedy="upgrade wheelfix"))
        names = [(_text(part["name"]), part.get("type")) for part in document.get("components", [])]
        vendored = tuple(name for name, kind in names if kind != "file")
        for component in document.get("components", []):
            _text(component.get("bom-ref", ""))
        for row in document.get("dependencies", []):
            _text("".join([row["ref"], *row["dependsOn"]]))
    except (ValueError, LookupError, TypeError, RecursionError) as cause:
        message = f"{name} is not a record that wheelfix wrote"
        raise BadWheelError(error(Code.BAD_METADATA, message, file=name, remedy="repair the original wheel")) from cause
    left_out = {value: key.removeprefix(LEFT_OUT_KEY) for key, value in properties if key.startswith(LEFT_OUT_KEY)}
    waived = {value.replace("-", "_") for key, value in properties if key == WAIVER_KEY}
    requests = tuple(value for key, value in properties if key == DATA_KEY)
    return History(left_out, vendored, tuple(name for name in WAIVERS if name in waived), document, requests)


def redirected_earlier(graph: Graph) -> set[str]:
    """Return the keys of the wheel's own binaries that an earlier repair shipped along with a redirector."""
    places = {key: place for key in graph.own if (place := graph.binaries[key].place)}
    redirectors = (p for p in places.values() if p.name.startswith("libwheelfix-") and unhashed(p.name) == REDIRECTOR)
    folders = tuple(place.path.removesuffix(place.name) for place in redirectors)
    return {key for key, place in places.items() if place.path.startswith(folders)}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value
