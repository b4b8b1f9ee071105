"""Draw the benchmark's chart as SVG: how many times faster each command is than auditwheel's."""

import math
from collections.abc import Mapping
from xml.sax.saxutils import escape

_LEFT, _PLOT, _TOP, _ROW, _BAR = 90, 560, 62, 36, 13
_SERIES = (("repair", "#1f6fb2"), ("show", "#e08a1e"))


def draw(ratios: Mapping[str, tuple[float, float]]) -> str:
    """Return the SVG. `ratios` gives each wheel's speed-up for repair and for show."""
    top = 10 * math.ceil(max(max(pair) for pair in ratios.values()) / 10)
    width, bottom = _LEFT + _PLOT + 60, _TOP + _ROW * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 28}" '
        'font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT}" y="22" font-size="15" font-weight="bold">Times faster than auditwheel</text>',
    ]
    for column, (label, colour) in enumerate(_SERIES):
        x = _LEFT + 80 * column
        parts.append(
            f'<rect x="{x}" y="34" width="12" height="12" fill="{colour}"/><text x="{x + 17}" y="44">{label}</text>'
        )
    for tick in range(0, top + 1, 10 * math.ceil(top / 100)):
        x = round(_LEFT + _PLOT * tick / top)
        parts.append(f'<line x1="{x}" y1="{_TOP - 6}" x2="{x}" y2="{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{tick}x</text>')
    for row, (title, pair) in enumerate(ratios.items()):
        y = _TOP + _ROW * row
        parts.append(f'<text x="{_LEFT - 8}" y="{y + _BAR + 4}" text-anchor="end">{escape(title)}</text>')
        for line, ((_, colour), ratio) in enumerate(zip(_SERIES, pair, strict=True)):
            length, at = round(_PLOT * ratio / top), y + line * _BAR
            parts.append(f'<rect x="{_LEFT}" y="{at}" width="{length}" height="{_BAR - 1}" fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + length + 4}" y="{at + 10}" font-size="11">{ratio:.1f}x</text>')
    return "\n".join([*parts, "</svg>\n"])
