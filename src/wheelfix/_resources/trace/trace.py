"""The steps of a trace: observe, choose, and report the settings that stand for it."""

import json
from dataclasses import replace
from typing import Any

from wheelfix._model.findings import Finding, note
from wheelfix._model.options import Options, flag
from wheelfix._resources.review import review_passed_over
from wheelfix._resources.scanner import PathScanner
from wheelfix._resources.selection import Selection
from wheelfix._roots.store import require_extra
from wheelfix._stages.resolve.closure import HostResolver
from wheelfix._stages.rewrite.compiler import Compiler
from wheelfix._wheel.wheel import Wheel


def trace(
    wheel: Wheel, resolver: HostResolver, scanner: PathScanner, compiler: Compiler
) -> tuple[Options, list[Finding]]:
    """Return the options with what the trace adds to them, and the notes that list it and what is passed over.

    The repair then goes by those options alone, so they give the same wheel without a trace.
    """
    require_extra("installer")
    from wheelfix._resources.trace.choose import choose
    from wheelfix._resources.trace.observe import observe

    options = resolver.policy.options
    graph, _ = resolver.resolve()
    selection = Selection(wheel, graph, resolver, scanner)
    data, _ = selection.select()
    calls = observe(wheel, resolver.policy.target, options, compiler, compiler.runtime)
    additions = choose(calls, selection, scanner.finder)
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
