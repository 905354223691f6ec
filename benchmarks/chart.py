"""Draw the speed-ups that `latency.py --json` saved, as an SVG bar chart on a logarithmic axis."""

import argparse
import json
import math
from html import escape
from pathlib import Path

_LEFT, _DECADE, _ROW, _TOP = 300, 130, 24, 44
_HOSTS = {"numba-cuda": "numba-cuda", "mlir": "numba-cuda-mlir"}


def _x(ratio):
    return _LEFT + _DECADE * math.log10(max(ratio, 0.5) / 0.5)


def draw(rows):
    parts, group, y = [], None, _TOP
    for row in rows:
        if "ratio" not in row or row["errors"] or row["baseline_is"] != "stock":
            continue
        host, workload, _ = row["name"].split("/")
        if group != (group := f"{_HOSTS[host]}, {workload} workload"):
            parts.append(f'<text x="10" y="{y + 16}" font-weight="bold">{group}</text>')
            y += _ROW
        ratio = row["ratio"]
        parts += [
            f'<text x="{_LEFT - 8}" y="{y + 14}" text-anchor="end">{escape(row["title"])}</text>',
            f'<path d="M{_LEFT} {y}H{_x(ratio):.0f}v18H{_LEFT}z" fill="#2a7ab0"/>',
            f'<text x="{_x(ratio) + 6:.0f}" y="{y + 14}">{ratio:.3g}</text>',
        ]
        y += _ROW
    frame = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{y + 30}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22">Times as fast as without numba_lto (logarithmic scale)</text>',
    ]
    for tick in 1, 10, 100, 1000:
        frame.append(f'<path d="M{_x(tick):.0f} {_TOP - 6}V{y}" stroke="#ccc"/>')
        frame.append(f'<text x="{_x(tick):.0f}" y="{y + 16}" text-anchor="middle">{tick}</text>')
    return "\n".join([*frame, *parts, "</svg>", ""])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="a later file's rows replace others")
    files = [json.loads(path.read_text()) for path in parser.parse_args().results]
    print(draw({row["name"]: row for file in files for row in file["rows"]}.values()), end="")
