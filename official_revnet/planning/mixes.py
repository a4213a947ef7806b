"""Searches the per-stage choices of `backprop` for the fastest that fits."""

import itertools
from collections.abc import Sequence

from official_revnet.planning import profiles, steps

Mix = tuple[str, ...]
_MIXES_TRACED = 3


class Mixes:
    """A step's choices of `backprop`. Tracing is slow, so each is traced once, and only if needed.

    Attributes:
      uniform: By mode, the mix that uses it in every stage. The leanest comes first.
    """

    def __init__(self, step: steps.Step, modes: Sequence[str]) -> None:
        self._step = step
        self._traced: dict[Mix, profiles.Profile] = {}
        self.uniform = {mode: (mode,) * len(step.stage_names) for mode in modes}

    def profile(self, mix: Mix) -> profiles.Profile:
        if mix not in self._traced:
            self._traced[mix] = self._step.profile(mix)
        return self._traced[mix]

    @property
    def stored(self) -> profiles.Profile:
        return self.profile(self.uniform["store"])

    @property
    def leanest(self) -> profiles.Profile:
        return self.profile(next(iter(self.uniform.values())))

    def smallest(self, batch: int) -> profiles.Profile:
        """`leanest`, or `stored` where that needs less, as it can if a step is mostly weights."""
        return min(self.leanest, self.stored, key=lambda profile: profile.peak(batch))

    def fastest(self, batch: int, room: float) -> Mix | None:
        """The fastest mix whose tensors need at most `room` bytes, or None."""
        if self.stored.peak(batch) <= room:
            return self.uniform["store"]
        by_mode = {mode: self.profile(mix) for mode, mix in self.uniform.items()}
        every = itertools.product(by_mode, repeat=len(self._step.stage_names))
        promising = (
            mix
            for mix in sorted(every, key=self._cost)
            if profiles.mixed_peak([by_mode[mode] for mode in mix], batch) <= room
        )
        candidates = *itertools.islice(promising, _MIXES_TRACED), *reversed(self.uniform.values())
        return next((mix for mix in candidates if self.profile(mix).peak(batch) <= room), None)

    def _cost(self, mix: Mix) -> tuple[float, int]:
        """Ranks a mix by the work that its replays repeat, then by its subtractions."""
        pairs = zip(self.stored.flops, mix, strict=False)
        return sum(flops for flops, mode in pairs if mode != "store"), mix.count("reverse")
