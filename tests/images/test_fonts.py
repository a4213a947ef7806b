"""Users' names are drawn as text, in whatever script they are written."""

import warnings

import numpy as np
import pytest
from fontTools import fontBuilder
from fontTools.pens import ttGlyphPen
from PIL import Image

from official_revnet.images import drawing, fonts
from official_revnet.images.image_sources import Decoded
from official_revnet.scoring.confusion import Confusion
from official_revnet.serving.evaluation import pictures


@pytest.fixture(params=["with a Chinese font", "without"])
def has_font(request, monkeypatch, tmp_path):
    """Installs a font whose letters are triangles of different heights, or else none."""
    glyphs = {}
    for index, name in enumerate([".notdef", "0", "猫", "狗"]):
        pen = ttGlyphPen.TTGlyphPen(None)
        pen.moveTo((0, 0))
        pen.lineTo((0, 250 * index))
        pen.lineTo((900, 0))
        pen.closePath()
        glyphs[f"g{index}" if index else name] = pen.glyph()
    builder = fontBuilder.FontBuilder(1000)
    builder.setupGlyphOrder([*glyphs])
    builder.setupCharacterMap({ord("0"): "g1", ord("猫"): "g2", ord("狗"): "g3"})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Triangles", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path := str(tmp_path / "triangles.ttf"))
    monkeypatch.setattr(fonts, "_installed", lambda: [path] * (request.param != "without"))
    return request.param != "without"


def test_a_name_gets_a_font_with_its_letters_or_else_their_codes(has_font):
    path, text = fonts.find_file("猫")
    assert ("triangles" in path, text) == ((True, "猫") if has_font else (False, r"\u732b"))
    assert fonts.find_file("Käse, кот")[1] == "Käse, кот"


@pytest.mark.parametrize("names", [("猫", "狗"), ("кот", "пёс")])
def test_two_names_look_different_in_every_picture(names, has_font, tmp_path):
    blank, drawn = Image.new("RGB", (600, 600)), []
    for name in names:
        with warnings.catch_warnings(action="error"):  # Matplotlib warns of an empty box.
            pictures.save_matrix(Confusion(1), [name], tmp_path / "matrix.png")
        boxed = drawing.draw(Decoded(blank), [drawing.Mark(1, name, (9, 9, 99, 99))])
        matrix = Image.open(tmp_path / "matrix.png")
        drawn.append([*map(np.asarray, (boxed, drawing.sheet([(blank, name)]), matrix))])
    assert not any(map(np.array_equal, *drawn))
