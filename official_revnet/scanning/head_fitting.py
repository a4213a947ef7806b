"""Fits a classifier's dense layer to an unchanged backbone, from a few places of each image.

From a random start, the best places of a large image are almost never the finding, so no gradient
leads there. But a finding raises the maxima of some channels. So a class starts with the channels
whose maxima are higher in its images, and Adam goes on from there on the places that hold them.

The logits are centred at every step. Otherwise the first steps would go to undoing their offset.
A bias is learned on top of that, without which a class that lies between two others cannot win.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from official_revnet.modeling import place_head
from official_revnet.scanning import pools
from official_revnet.scanning.cutting import Piece

_STEPS, _RATE, _PENALTY, _FIRST_LENGTH = 100, 0.003, 0.03, 0.5
_RATE_OF_THE_BIAS = 1.0
# Few images give a noisy error, and are quick to fit, so they get more folds.
_FEWEST_FOLDS, _MOST_FOLDS, _IMAGES_TIMES_FOLDS = 3, 9, 400
# The penalty leaves the logits too small. Much larger ones would leave nothing to learn from.
_SCALES = (1.0, 1.5, 2.0)
_LOGIT_OF_A_CERTAINTY = 10.0
# Narrow levels have many more places, so more are kept for each channel.
_PLACES_KEPT = 512


class Digest:
    """Keeps what `fit` needs of one image: its pool, or the places of its channels' maxima."""

    def __init__(self, pooling: str, channels: int) -> None:
        self._keeps_places = pooling == place_head.BEST
        count = min(max(_PLACES_KEPT // channels, 1), place_head.PLACES_POOLED[place_head.BEST])
        self._highest = pools.Highest(count)
        self._pool = self._highest if self._keeps_places else pools.new(pooling)
        self._features: dict[tuple[int, ...], np.ndarray] = {}

    def add(self, window: Piece, counted: np.ndarray, features: np.ndarray) -> None:
        self._pool.add(window, counted, features)
        if self._keeps_places:
            places = sorted({*map(tuple, self._highest.places.reshape(-1, 2).tolist())})
            self._features = {
                place: self._features[place]
                if place in self._features
                else features[tuple(place - window.first_place)].copy()
                for place in places
            }

    def rows(self) -> np.ndarray:
        """Returns the features of those places, or the pool as the only one."""
        return np.stack([*self._features.values()] or [self._pool.result()])


class Head(NamedTuple):
    """A dense layer's weights, and how well a like fit does on images that are held out of it.

    Attributes:
      error: Brier's, as a share of that of an even guess.
    """

    kernel: np.ndarray
    bias: np.ndarray
    error: float


def fit(rows: Sequence[np.ndarray], truth: np.ndarray, has_several: bool) -> Head:
    """Takes each image's `Digest.rows`, and booleans by image and class. Classes count alike."""
    images = _Images.of(rows, truth, has_several)
    count = np.clip(round(_IMAGES_TIMES_FOLDS / len(truth)), _FEWEST_FOLDS, _MOST_FOLDS)
    # Dealt out in the order of their classes, so that the folds are alike.
    folds = np.argsort(np.lexsort(truth.T)) % count
    logits = np.zeros(truth.shape)
    for fold in np.unique(folds) if len(truth) > 1 else ():
        kernel, bias = _descend(images.subset(folds != fold))
        logits[folds == fold] = images.subset(folds == fold).pool(kernel)[0] + bias
    error, scale = min((images.error(each * logits), each) for each in _SCALES)
    kernel, bias = _descend(images)
    return Head(
        np.float32(scale) * kernel, np.float32(scale) * bias, error / images.error(0 * logits)
    )


@dataclasses.dataclass(frozen=True)
class _Images:
    """`features` are by image, place and channel. An image's first `counts` places are real."""

    features: np.ndarray
    counts: np.ndarray
    truth: np.ndarray
    has_several: bool

    @classmethod
    def of(cls, rows: Sequence[np.ndarray], truth: np.ndarray, has_several: bool) -> "_Images":
        counts = np.array([len(each) for each in rows])
        filled = [np.pad(each, [(0, counts.max() - len(each)), (0, 0)], "edge") for each in rows]
        return cls(np.stack(filled), counts, truth, has_several)

    def subset(self, chosen: np.ndarray) -> "_Images":
        parts = self.features[chosen], self.counts[chosen], self.truth[chosen]
        return _Images(*parts, self.has_several)

    @property
    def weights(self) -> np.ndarray:
        """By image and class. Each class's sum to 1."""
        inside, outside = (side / np.maximum(side.sum(0), 1) for side in (self.truth, ~self.truth))
        own = inside + outside if self.has_several else inside.sum(1, keepdims=True)
        return np.broadcast_to(own / own.sum(0), self.truth.shape).astype(np.float32)

    def pool(self, kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pooled logits, and by image and class the mean features that give them."""
        images, places, channels = self.features.shape
        logits = (self.features.reshape(-1, channels) @ kernel).reshape(images, places, -1)
        logits[np.arange(places) >= self.counts[:, None]] = -np.inf
        wanted = np.minimum(self.counts, place_head.PLACES_POOLED[place_head.BEST])
        best = np.argsort(-logits, 1)[:, : wanted.max()]
        means = sum(
            self.features[np.arange(images)[:, None], best[:, rank]]
            * ((rank < wanted) / wanted).astype(np.float32)[:, None, None]
            for rank in range(wanted.max())
        )
        return np.einsum("ikc,ck->ik", means, kernel), np.asarray(means)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return special.expit(logits) if self.has_several else special.softmax(logits, 1)

    def error(self, logits: np.ndarray) -> float:
        return float((self.weights * (self.probabilities(logits) - self.truth) ** 2).sum())


def _descend(images: _Images) -> tuple[np.ndarray, np.ndarray]:
    """Returns the kernel and the bias. It works in units of each channel's spread over images."""
    maxima, truth, weights = images.features.max(1), images.truth, images.weights
    spread = maxima.std(0)
    spread = (spread + (0.1 * spread.mean() or 1))[:, None]
    inside, outside = (maxima.T @ (x / np.maximum(x.sum(0), 1)) for x in (truth, ~truth))
    is_known = truth.any(0) & ~truth.all(0)
    kernel = np.maximum((inside - outside) / spread, 0).astype(np.float32) ** 3 * is_known
    kernel *= _FIRST_LENGTH / np.maximum(np.linalg.norm(kernel, axis=0), 1e-12)
    offsets = np.where(is_known, 0, _LOGIT_OF_A_CERTAINTY * (2 * truth[0] - 1)).astype(np.float32)
    momentum = energy = np.zeros_like(kernel)
    for step in range(1, _STEPS + 1):
        logits, means = images.pool(kernel / spread)
        centred = logits - (weights * logits).sum(0) + offsets
        errors = weights * (images.probabilities(centred) - truth)
        offsets -= _RATE_OF_THE_BIAS * is_known * errors.sum(0)
        errors -= weights * errors.sum(0)  # The centring's own share of the gradient.
        gradient = np.einsum("ik,ikc->ck", errors, means) / spread + 2 * _PENALTY * kernel
        momentum, energy = 0.9 * momentum + 0.1 * gradient, 0.999 * energy + 0.001 * gradient**2
        size = np.sqrt(energy / (1 - 0.999**step)) + 1e-8
        kernel -= _RATE * is_known * momentum / (1 - 0.9**step) / size
    kernel /= spread
    return kernel, offsets - (weights * images.pool(kernel)[0]).sum(0)
