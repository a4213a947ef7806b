"""Draws boxes and masks on an image."""

import colorsys
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from official_revnet.serving.findings import Finding

_MASK_OPACITY = 110
_GOLDEN_RATIO = 0.618


def draw(image: Image.Image, findings: Sequence[Finding]) -> Image.Image:
    picture = image.copy()
    shown = [finding for finding in reversed(findings) if finding.label]  # The best on top.
    for finding in shown:
        if finding.mask:
            left, top, *_ = finding.box or (0, 0)
            opacity = finding.mask.convert("L").point(lambda value: value and _MASK_OPACITY)
            picture.paste(_colour(finding), (round(left), round(top)), opacity)
    pen = ImageDraw.Draw(picture)
    text_size = max(10, max(image.size) // 50)
    font = ImageFont.load_default(text_size)
    for finding in shown:
        if finding.box:
            pen.rectangle(finding.box, outline=_colour(finding), width=text_size // 6)
    for row, finding in enumerate(shown):
        if finding.box:
            place, text = (finding.box[0], finding.box[1]), f"{finding.name} {finding.score:.2f}"
        else:
            place, text = (0, 1.4 * row * text_size), finding.name
        pen.rectangle(pen.textbbox(place, text, font), fill=_colour(finding))
        pen.text(place, text, "black", font)
    return picture


def _colour(finding: Finding) -> tuple[int, ...]:
    """Picks a label's colour, far from those of its neighbours."""
    rgb = colorsys.hsv_to_rgb(finding.label * _GOLDEN_RATIO % 1, 0.6, 1)
    return tuple(round(255 * part) for part in rgb)
