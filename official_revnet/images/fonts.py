"""Finds a font that has the letters of users' text, such as their class names."""

import functools
from typing import Any

from PIL import ImageFont


def find_file(text: str) -> tuple[str, str]:
    """Returns the installed font with most of the text's letters, and the text to draw in it.

    A letter that it lacks would be an empty box, like every other. So that is given as its code.
    """
    letters, path = {x for x in text if not x.isascii()}, _plain_font()
    if not all(_has(path, letter) for letter in letters):
        path = max([path, *_installed()], key=lambda font: sum(_has(font, x) for x in letters))
    codes = {ord(x): ascii(x)[1:-1] for x in letters if not _has(path, x)}
    return path, text.translate(codes)


def for_pillow(text: str, size: int) -> tuple[Any, str]:
    """Does as `find_file`, but returns a font of Pillow's."""
    path, text = (None, text) if text.isascii() else find_file(text)
    return _load(path, size), text


@functools.lru_cache(16)
def _load(path: str | None, size: int) -> Any:
    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)


def _plain_font() -> str:
    from matplotlib import font_manager  # Slow to import.

    return font_manager.findfont("DejaVu Sans")


@functools.cache
def _installed() -> list[str]:
    from matplotlib import font_manager

    return sorted(font_manager.findSystemFonts(), key=lambda path: ("Regular" not in path, path))


@functools.lru_cache(2**16)
def _has(path: str, letter: str) -> bool:
    from matplotlib import font_manager

    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):
        return False
    return font.scalable and all(font.get_char_index(ord(each)) for each in (letter, "0"))
