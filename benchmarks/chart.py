"""The README's bar chart, as SVG that reads on a light page and on a dark one."""

import math
from xml.sax.saxutils import escape

WIDTH, LEFT, RIGHT, TOP, ROW = 640, 140, 50, 56, 24
INK, BAR = "#7d8590", "#c8372d"


def text(x: float, y: float, label: str, anchor: str = "start", weight: str = "normal") -> str:
    return (
        f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" font-weight="{weight}">{escape(label)}</text>'
    )


def speed_chart(ratios: dict[str, float], subtitle: str) -> str:
    scale = (WIDTH - LEFT - RIGHT) / math.ceil(max(ratios.values()))
    bottom = TOP + ROW * len(ratios)
    title = "Speed of a training step, as a multiple of PyTorch's"
    parts = [f"<title>{title}</title>", text(8, 20, title, weight="bold"), text(8, 39, subtitle)]
    for index, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: -item[1])):
        y = TOP + ROW * index
        parts += [
            text(LEFT - 8, y + 13, name, "end"),
            f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.0f}" height="{ROW - 7}" rx="2" fill="{BAR}"/>',
            text(LEFT + ratio * scale + 6, y + 13, f"{ratio:.1f}\N{MULTIPLICATION SIGN}"),
        ]
    parts += [
        f'<path d="M{LEFT + scale:.0f} {TOP - 4}V{bottom}" stroke="{INK}" stroke-dasharray="3 3"/>',
        text(LEFT + scale, bottom + 15, "PyTorch", "middle"),
    ]
    size = f'width="{WIDTH}" height="{bottom + 24}" viewBox="0 0 {WIDTH} {bottom + 24}"'
    style = f'font-family="sans-serif" font-size="13" fill="{INK}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>', *parts, "</svg>\n"])
