"""Chooses how a data set's values become 8-bit RGB, from the headers and a sample of the images."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

from official_revnet.errors import InputError, UnreadableImageError, UsageError
from official_revnet.images import image_files, listing, pixel_ranges, pixel_scale
from official_revnet.images.pixel_ranges import Range, Spread, to_text
from official_revnet.images.pixel_scale import Pixels

_IMAGES_SAMPLED = 200
# A few half-transparent files among photos do not decide for the whole data set.
_LEAST_SHARE_WITH_A_BAND = 0.1


@dataclasses.dataclass(frozen=True)
class PixelOptions:
    """What the user has said of the images' values. `Pixels` explains each."""

    pixel_range: Range | None = None
    bands: tuple[int, ...] | None = None
    downsample: int = 1


def choose(files: Iterable[str], options: PixelOptions) -> Pixels | None:
    """Returns one rule for all these shuffled files, or None if they are read as photos are."""
    count = with_a_band = most_bands = 0
    band_count, deep, with_alpha = None, list[Path](), list[Path]()
    for file in files:
        count += 1
        if listing.has_jpeg_suffix(file):
            most_bands = max(most_bands, 3)
        elif header := image_files.read_header(Path(file)):
            most_bands = max(most_bands, header.bands)
            if header.bands - header.has_alpha not in (1, 3):
                band_count = max(band_count or 0, header.bands)
            with_a_band += (has_a_band := header.has_alpha and header.bands == 4)
            for sample, is_of_kind in ((deep, header.is_deep), (with_alpha, has_a_band)):
                sample += [Path(file)] * (is_of_kind and len(sample) < _IMAGES_SAMPLED)
    if options.bands and 0 < most_bands < max(options.bands):
        raise UsageError(
            f"--bands names band {max(options.bands)}, but no image has more than {most_bands}."
        )
    is_ignored = with_a_band >= _LEAST_SHARE_WITH_A_BAND * count and _are_measured(with_alpha)
    pixels = Pixels(
        range=options.pixel_range,
        scales_8_bits=bool(options.pixel_range and not deep),
        bands=options.bands,
        band_count=band_count,
        fourth_band=pixel_scale.IGNORED if is_ignored else pixel_scale.ALPHA,
        downsample=options.downsample,
    )
    if deep and not pixels.range:
        pixels = dataclasses.replace(pixels, range=_fit_range(deep, pixels))
    return None if pixels == Pixels() else pixels


def describe(pixels: Pixels) -> Iterator[str]:
    """Yields sentences for the summary."""
    if pixels.range:
        low, high = map(to_text, pixels.range)
        which = "the images" if pixels.scales_8_bits else "the images that are not 8-bit"
        yield f"In {which}, {low} is black and {high} is white. --pixel_range sets others."
    if pixels.bands and len(pixels.bands) == 1:
        yield f"The network sees band {pixels.bands[0]} as grey."
    elif pixels.bands:
        yield "The network sees bands {}, {} and {} as red, green and blue.".format(*pixels.bands)
    elif pixels.band_count == 2:
        yield "The images' two bands are seen as red and green. --bands chooses others."
    elif pixels.band_count:
        yield (
            f"The images have {pixels.band_count} bands. The network sees 1, 2 and 3 as red, green "
            "and blue. --bands chooses others."
        )
    elif pixels.fourth_band == pixel_scale.IGNORED:
        yield (
            "The fourth band is hardly ever opaque, so it is no transparency. It is left out, "
            "unless --bands chooses it."
        )
    if pixels.downsample > 1:
        yield f"The images are read at 1/{pixels.downsample} of their resolution."


def _are_measured(files: list[Path]) -> bool:
    """Says whether most of these files' fourth bands are anything but transparency."""
    are_transparent = []
    for path in files:
        with contextlib.suppress(UnreadableImageError):  # It is reported when its turn comes.
            are_transparent.append(pixel_scale.has_transparency(image_files.open_raster(path)))
    return 2 * sum(are_transparent) < len(are_transparent)


def _fit_range(files: list[Path], pixels: Pixels) -> Range:
    parts: list[Spread] = []
    example_of: dict[str, Path] = {}
    for path in files:
        with contextlib.suppress(UnreadableImageError):
            raster = image_files.open_raster(path, pages_are_bands=bool(pixels.bands))
            values = pixel_scale.measured_values(raster, pixels.bands_of(raster))
            parts += (own := [*filter(None, map(pixel_ranges.measure, values))])
            if raster.dtype.kind != "f":
                example_of.setdefault("whole", path)
            elif own and max(each.highest for each in own) <= 1:
                example_of.setdefault("shares", path)
    if len(example_of) > 1:
        raise InputError(
            f"{example_of['shares']} has floats of at most 1, and {example_of['whole']} whole "
            "numbers, so no one range suits both. Save all in one way, or give --pixel_range."
        )
    return pixel_ranges.fit(parts, are_whole="whole" in example_of)
