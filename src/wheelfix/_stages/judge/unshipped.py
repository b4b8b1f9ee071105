"""Warnings about what vendored libraries open on the build machine, and users do not have."""

import shlex
from collections.abc import Iterator, Sequence

from wheelfix._model.findings import Finding, warning
from wheelfix._stages.resolve.data.records import Resource, Use

_WARNINGS = (
    ("data-path", (Use.DATA,), "reads data from {}, which users will not have"),
    ("plugin-path", (Use.PLUGINS, Use.SIBLING), "loads {}, which users will not have"),
    ("certificate-path", (Use.CERTIFICATES,), "reads CA certificates from {}, and other systems keep them elsewhere"),
    ("private-data", (Use.PRIVATE_CA,), "reads its own CA certificates from {}, which users will not have"),
)


def judge_unshipped(unshipped: Sequence[Resource]) -> Iterator[Finding]:
    """Give at most one warning of each kind, which names the first path and lists the others."""
    for code, uses, trouble in _WARNINGS:
        found = [resource for resource in unshipped if resource.use in uses]
        if not found:
            continue
        first, *others = found
        flag = "--include" if first.use is Use.SIBLING else "--include-data"
        path = shlex.quote(first.path)
        only_this = "" if others else f" or {flag} {path}"
        cure = f"{flag} {path} to ship it" if first.use is Use.PRIVATE_CA else f"--include-data auto{only_this}"
        yield warning(
            code,
            f"{first.opener.label} {trouble.format(first.path)}",
            file=first.path,
            library=first.opener.label,
            details=tuple(f"{resource.opener.label}: {resource.path}" for resource in others),
            remedy=f"pass {cure}; if it is not needed, --exclude-data {path}",
        )
