"""Finds the one image of a TIFF file among its pages, or says why there is none."""

import math

import tifffile

from official_revnet.errors import UnreadableImageError

Series = tifffile.TiffPageSeries
# tifffile has a letter for each axis. These two say only that there are several pages.
_UNNAMED, _BANDS = "QI", "SCE"
_EXTRAS = ("thumbnail", "label", "macro", "overview", "label image", "macro image")
_OTHER_AXES = {"Z": "depths", "T": "times", "R": "positions"}
_MOST_BANDS_LAST = 32


def find(file: tifffile.TiffFile) -> Series:
    """Returns the largest image, unless another is nearly as large."""
    if not file.series:
        raise UnreadableImageError("is a TIFF file without an image; it may be cut short")
    if file.is_bif:
        raise UnreadableImageError(
            "is a Ventana slide, whose tiles overlap, which is not read; convert it to a tiled TIFF"
        )
    images = [x for x in file.series if not x.keyframe.is_mask and x.name.lower() not in _EXTRAS]
    main = max(images or file.series, key=_count_pixels)
    rivals = [
        each
        for each in images
        if 2 * _count_pixels(each) > _count_pixels(main) and not each.keyframe.is_reduced
    ]
    if len(rivals) > 1:
        raise UnreadableImageError(
            f"holds separate images in {sum(map(len, rivals)):,} pages; save each in its own file"
        )
    return main


def axes_of(series: Series) -> str:
    """Returns a letter for each axis."""
    # Given rows, columns and many bands, tifffile itself writes a page for each row.
    is_sideways = series.kind == "shaped" and series.axes == "QYX"
    if is_sideways and series.shape[2] <= _MOST_BANDS_LAST < min(series.shape[:2]):
        return "YXS"
    return series.axes


def size_of(series: Series) -> tuple[int, int]:
    lengths = dict(zip(axes_of(series), series.shape, strict=True))
    return lengths.get("X", 1), lengths.get("Y", 1)


def check_is_one_image(series: Series, pages_are_bands: bool) -> None:
    """Refuses pages that are anything but bands."""
    axes = [(x, count) for x, count in zip(axes_of(series), series.shape, strict=True) if count > 1]
    others = [(x, count) for x, count in axes if x not in f"YX{_BANDS}{_UNNAMED}"]
    if others:
        counts = " and ".join(f"{count:,} {_OTHER_AXES.get(x, 'images')}" for x, count in others)
        raise UnreadableImageError(f"is a stack of {counts}; save one, or a projection of them")
    pages = math.prod(count for x, count in axes if x in _UNNAMED)
    is_grey = series.keyframe.samplesperpixel == 1 and series.keyframe.colormap is None
    if pages > 1 and not (pages_are_bands and is_grey):
        raise UnreadableImageError(
            f"has {pages:,} pages, and does not say what they are; save each image in its own file"
            + ", or if they are bands, choose among them with `prepare --bands`" * is_grey
        )
    if any(page is None for page in series):
        raise UnreadableImageError("lacks some of its channels, which should be in other files")


def _count_pixels(series: Series) -> int:
    return math.prod(size_of(series))
