"""Searches the mixes of a policy for each part of the backbone for the fastest that fits."""

import itertools

from official_revnet.planning import profiles, steps

Mix = tuple[str, ...]
_MIXES_TRACED = 3


class Mixes:
    """A step's mixes of policies. Tracing is slow, so each is traced once, and only if needed.

    Attributes:
      uniform: By policy, the mix that uses it in every part. The leanest comes first.
    """

    def __init__(self, step: steps.Step) -> None:
        self._step = step
        self._traced: dict[Mix, profiles.Profile] = {}
        self.uniform = {policy: (policy,) * len(step.parts) for policy in step.backbone.policies}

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

    @property
    def most_images(self) -> float:
        """The batch at which a tensor becomes too large for the device's kernels."""
        return min(self.leanest.most_images, self.stored.most_images)

    def smallest(self, batch: int) -> profiles.Profile:
        """Returns `leanest`, or `stored` if that needs less, as a step of mostly weights can."""
        return min(self.leanest, self.stored, key=lambda profile: profile.peak(batch))

    def fastest(self, batch: int, room: float) -> Mix | None:
        """Returns the fastest mix whose tensors need at most `room` bytes, or None."""
        if self.stored.fits(batch, room):
            return self.uniform["store"]
        by_mode = {mode: self.profile(mix) for mode, mix in self.uniform.items()}
        every = itertools.product(by_mode, repeat=len(self._step.parts))
        promising = (
            mix
            for mix in sorted(every, key=self._cost)
            if profiles.mixed_peak([by_mode[mode] for mode in mix], batch) <= room
        )
        candidates = *itertools.islice(promising, _MIXES_TRACED), *reversed(self.uniform.values())
        return next((mix for mix in candidates if self.profile(mix).fits(batch, room)), None)

    def _cost(self, mix: Mix) -> tuple[float, int]:
        """Ranks a mix by the work that its replays repeat, then by its subtractions."""
        pairs = zip(self.stored.multiplications, mix, strict=False)
        return sum(work for work, policy in pairs if policy != "store"), mix.count("reverse")
