"""The steps of a trace: observe, choose, and report the settings that stand for it."""

import json
from dataclasses import replace
from typing import Any

from wheelfix._commands.roots.store import require_extra
from wheelfix._commands.run import Run
from wheelfix._loader.search import Search
from wheelfix._model.findings import Finding, note
from wheelfix._model.options import Options, flag, subset
from wheelfix._stages.resolve.data.records import DataOptions
from wheelfix._stages.resolve.data.review import review_passed_over
from wheelfix._stages.resolve.data.selection import Selection
from wheelfix._stages.resolve.policy import Policy
from wheelfix._wheel.wheel import Wheel


def trace(wheel: Wheel, options: Options, policy: Policy, search: Search, run: Run) -> tuple[Options, list[Finding]]:
    """Return the options with what the trace adds to them, and the notes that list it and what is passed over.

    The repair then goes by those options alone, so they give the same wheel without a trace.
    """
    require_extra("installer")
    from wheelfix._commands.trace.choose import choose
    from wheelfix._commands.trace.observe import TraceOptions, observe

    selection = Selection(wheel, policy, search, run.scanner, subset(options, DataOptions))
    data, _ = selection.select()
    calls = observe(wheel, policy.target, subset(options, TraceOptions), run.compiler, run.runtime)
    additions = choose(calls, selection, run.scanner.finder)
    # --include takes patterns, in which a path must stand for itself.
    include = [path.replace("[", "[[]").replace("*", "[*]").replace("?", "[?]") for path in additions.include]
    added = {"include": include, "include_data": additions.include_data, "exclude_data": additions.exclude_data}
    values: dict[str, Any] = {name: (*getattr(options, name), *paths) for name, paths in added.items() if paths}
    # A list of strings is the same in JSON and TOML.
    settings = [f"{flag(name)[2:]} = {json.dumps(paths, ensure_ascii=False)}" for name, paths in values.items()]
    message = "these settings give the same wheel without --trace" if settings else "the trace found nothing to add"
    return replace(options, **values), [
        *review_passed_over(data, additions.passed_over),
        note("traced", message, details=tuple(settings)),
    ]
