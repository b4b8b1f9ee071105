"""One command's settings, resolved once."""

from collections.abc import Mapping
from typing import NamedTuple

from wheelfix._frontend.cli.console import Console
from wheelfix._frontend.cli.text import Style
from wheelfix._model.options import Options


class Session(NamedTuple):
    """A command's resolved options, and where and how it reports."""

    options: Options
    #: Where each option came from, when that is not its flag.
    origins: Mapping[str, str]
    environ: Mapping[str, str]
    console: Console
    style: Style
    json: bool = False
    quiet: bool = False
