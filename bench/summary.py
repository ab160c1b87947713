"""The results as a Markdown table, and as a chart of how many times faster than Triton we are."""

import math
from collections.abc import Mapping, Sequence
from typing import Any
from xml.sax.saxutils import escape

Result = Mapping[str, Any]

STYLE = """
text { font: 14px system-ui, sans-serif; fill: #24292f }
.title { font-size: 18px; font-weight: 600 }
.score { font-weight: 600 }
.small { font-size: 12px; fill: #57606a }
"""
WIDTH, LEFT, BARS, TOP, PITCH = 860, 330, 330, 76, 30


def table(results: Sequence[Result]) -> str:
    lines = ["| Work | infermux | Against | Ratio | Target | |", "|---|--:|---|--:|---|---|"]
    for result in results:
        if "error" in result:
            lines.append(f"| {result['row']} | | | | | **failed** |")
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
            target,
            ("met" if result["met"] else "**missed**") if target else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def chart(results: Sequence[Result], processor: str) -> str:
    """Every figure that has a target against Triton. Where less is better, the ratio is turned over."""
    bars = [
        (result, result["score"] if result["at_least"] else 1 / result["score"])
        for result in results
        if result.get("against", "").startswith("Triton") and (result["at_least"] or result["at_most"])
    ]
    scale = BARS / math.ceil(max([2, *(times for _, times in bars)]))
    bottom = TOP + PITCH * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 48}" width="{WIDTH}">',
        f'<style>{STYLE}</style><rect width="100%" height="100%" rx="6" fill="white"/>',
        '<text class="title" x="20" y="32">Times faster than Triton 2.51, with no tuning</text>',
        f'<text class="small" x="20" y="52">One core of {escape(processor)} for each server</text>',
    ]
    for index, (result, times) in enumerate(bars):
        y, star = TOP + PITCH * index, "*" if "Python" in result["against"] else ""
        figures = f"{_number(result['ours'])} against {_number(result['theirs'])} {result['unit']}"
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 15}" text-anchor="end">{escape(result["what"])}{star}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{times * scale:.1f}" height="20" rx="2" fill="#4c8bf0"/>',
            f'<text x="{LEFT + max(times, 1) * scale + 6:.1f}" y="{y + 15}">',
            f'<tspan class="score">{times:.1f}x</tspan> <tspan class="small">{figures}</tspan></text>',
        ]
    x = f"{LEFT + scale:.1f}"
    parts += [
        f'<path d="M{x} {TOP - 6}V{bottom}" stroke="#24292f" stroke-dasharray="3 3"/>',
        f'<text class="small" x="{x}" y="{bottom + 14}" text-anchor="middle">Triton</text>',
    ]
    if any("Python" in result["against"] for result, _ in bars):
        note = "* Triton hosts ONNX Runtime through Python"
        parts.append(f'<text class="small" x="20" y="{bottom + 34}">{note}</text>')
    return "\n".join([*parts, "</svg>\n"])
