"""The results as a Markdown table, and as a chart of the headline figures."""

import math
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from typing import Any
from xml.sax.saxutils import escape

Result = Mapping[str, Any]

STYLE = """
text { font: 14px system-ui, sans-serif; fill: #24292f }
.title { font-size: 18px; font-weight: 600 }
.score { font-weight: 600 }
.small { font-size: 12px; fill: #57606a }
"""
WIDTH, LEFT, BARS, TOP, PITCH = 860, 270, 270, 76, 30
#: Each bar's label, with the pattern of its figure's name and the server that it is held against.
HEADLINES = {
    "XGBoost, one row a request": ("XGBoost, one row, JSON", "MLServer"),
    "LightGBM, one row a request": ("LightGBM, one row, JSON", "MLServer"),
    "MiniLM, queries from one client": ("MiniLM, queries*one client", "Infinity"),
    "MiniLM, paragraphs": ("MiniLM, requests of 32 paragraphs*", "Infinity"),
    "JPEG to answer, trivial model": ("JPEG of * to answer*", "Triton"),
    "JPEG to class, ResNet-18": ("JPEG to class*", "Triton"),
    "A tiny model, JSON": ("Tiny model, JSON", "Triton"),
}


def table(results: Sequence[Result]) -> str:
    lines = ["| Work | infermux | Against | Ratio | Target |", "|---|--:|---|--:|---|"]
    for result in results:
        if "error" in result:
            lines.append(f"| {result['row']} | | | | **failed** |")
            continue
        is_ratio = result["theirs"] is not None
        bounds = {"at least": result["at_least"], "at most": result["at_most"]}
        unit = "x" if is_ratio else f" {result['unit']}"
        target = ", ".join(f"{words} {bound:g}{unit}" for words, bound in bounds.items() if bound is not None)
        cells = [
            result["what"],
            f"{_number(result['ours'])} {result['unit']}",
            f"{result['against']}: {_number(result['theirs'])}" if is_ratio else "",
            f"{result['score']:.2f}x" if is_ratio else "",
            target if result["met"] else f"{target}, **missed**",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def chart(results: Sequence[Result], processor: str) -> str:
    """A bar for each of `HEADLINES` that was measured. The scale is logarithmic, as they span 1x to 50x."""
    bars = [
        (label, result)
        for label, (what, against) in HEADLINES.items()
        for result in results
        if fnmatch(result.get("what", ""), what) and result["against"].startswith(against)
    ]
    scale = BARS / math.log(max([2, *(result["score"] for _, result in bars)]))
    bottom = TOP + PITCH * len(bars)
    note = f"One core of {escape(processor)} for each server; the scale is logarithmic"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 16}" width="{WIDTH}">',
        f'<style>{STYLE}</style><rect width="100%" height="100%" rx="6" fill="white"/>',
        '<text class="title" x="20" y="32">Times as fast as the usual server, with no tuning</text>',
        f'<text class="small" x="20" y="52">{note}</text>',
    ]
    for index, (label, result) in enumerate(bars):
        y, width = TOP + PITCH * index, scale * math.log(max(result["score"], 1))
        ours, theirs = _number(result["ours"]), _number(result["theirs"])
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 15}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="20" rx="2" fill="#4c8bf0"/>',
            f'<text x="{LEFT + width + 6:.1f}" y="{y + 15}">',
            f'<tspan class="score">{result["score"]:.1f}x</tspan>',
            f'<tspan class="small">{ours} {result["unit"]}; {HEADLINES[label][1]} {theirs}</tspan></text>',
        ]
    return "\n".join([*parts, f'<path d="M{LEFT} {TOP - 6}V{bottom}" stroke="#24292f"/>', "</svg>\n"])
