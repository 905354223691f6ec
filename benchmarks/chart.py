"""Draw speed-ups as an SVG bar chart on a logarithmic axis."""

import math
from html import escape

_LEFT, _DECADE, _ROW, _TOP = 250, 150, 26, 44


def _x(ratio):
    return _LEFT + _DECADE * math.log10(max(ratio, 0.5) / 0.5)


def draw(bars):
    """`bars` holds (title, ratio, target)."""
    bottom = _TOP + _ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">Times as fast as stock numba-cuda '
        "(log scale; the black mark is the target)</text>",
    ]
    for tick in 1, 10, 100, 1000:
        parts.append(f'<path d="M{_x(tick):.0f} {_TOP - 6}V{bottom}" stroke="#ccc"/>')
        parts.append(
            f'<text x="{_x(tick):.0f}" y="{bottom + 16}" text-anchor="middle">{tick}</text>'
        )
    for index, (title, ratio, target) in enumerate(bars):
        y = _TOP + _ROW * index
        colour = "#2a7ab0" if ratio >= target else "#d9822b"
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(title)}</text>',
            f'<path d="M{_LEFT} {y}H{_x(ratio):.0f}v18H{_LEFT}z" fill="{colour}"/>',
            f'<path d="M{_x(target):.0f} {y - 2}v22" stroke="black" stroke-width="2"/>',
            f'<text x="{_x(max(ratio, target)) + 6:.0f}" y="{y + 14}">{ratio:.3g}</text>',
        ]
    return "\n".join([*parts, "</svg>", ""])
