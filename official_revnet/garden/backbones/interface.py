"""The questions that are asked of a backbone, answered for one that offers no choice."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import tf_keras
from official.core.config_definitions import ExperimentConfig
from official.modeling import hyperparams

from official_revnet.errors import InputError
from official_revnet.garden.fields import trainer_fields

# One policy for all parts, or one for each.
Policies = str | Sequence[str]


@dataclasses.dataclass(frozen=True)
class Part:
    """Consecutive layers that share a policy. `layer_names` tell its ops in a traced step."""

    name: str
    layer_names: tuple[str, ...]


class Backbone:
    """An experiment's backbone, seen as a row of parts with a backward policy each.

    A policy says where the backward pass gets a part's activations: `store` keeps them, `recompute`
    computes them again from the inputs, and `reverse` rebuilds them from the outputs. No policy
    changes the weights or the checkpoints.

    A subclass names in `TYPES` the values of `task.model.backbone.type` that it describes. This
    class itself describes all others, which are one part that can only be stored.
    """

    TYPES: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: ExperimentConfig) -> None:
        self._config = config
        model = config.task.model
        has_fields = isinstance(model, hyperparams.Config)
        self._block: Any = model.get("backbone") if has_fields else None
        self.type: str | None = getattr(self._block, "type", None)

    @property
    def policies(self) -> tuple[str, ...]:
        """The policies that each part allows, from the leanest to `store`."""
        return ("store",)

    @property
    def configured_policies(self) -> Policies:
        return "store"

    @property
    def why_only_stored(self) -> str:
        """A sentence for the user, for when `store` is the only policy."""
        return f"The {self.type or 'default'} backbone cannot be recomputed."

    @property
    def fix_for_drift(self) -> str | None:
        """The setting that makes rebuilt activations exact, or None if they are so already."""
        return None

    @property
    def has_live_norms(self) -> bool:
        """Whether the backbone's norms, or a classifier's after it, use each batch's statistics."""
        task = self._config.task
        if self._block is None:
            return True
        is_live = self._trains_norms and not task.get("freeze_backbone")
        return is_live or bool(task.model.get("add_head_batch_norm"))

    @property
    def can_freeze_norms(self) -> bool:
        """Whether the backbone's block in the config has the field `bn_trainable`."""
        return bool(self.type) and "bn_trainable" in self._block.get()

    @property
    def tile_size(self) -> int | None:
        """The side of the largest window that it runs at once, or None if it takes images whole."""
        return None

    @property
    def why_no_tiles(self) -> str | None:
        """What it would take to run in tiles, in a sentence, or None if it can."""
        return "With `backbone: revnet`, tile_size fits images of any size."

    def smallest_tile(self, model: tf_keras.Model) -> int:
        """Returns the least `tile_size` that a task's model takes, if it can run in tiles."""
        raise NotImplementedError

    def changes_for_tiles(self, tile_size: int | None) -> dict[str, Any]:
        """Returns the nested changes to the config that select these tiles, or none."""
        return {}

    @property
    def _trains_norms(self) -> bool:
        return not self.can_freeze_norms or self._block.get().bn_trainable

    def find_parts(self, model: tf_keras.Model) -> list[Part]:
        """Returns the parts of a task's model, in the order in which they run."""
        return [Part("backbone", (getattr(model, "backbone", model).name,))]

    def set_policies(self, model: tf_keras.Model, policies: Policies) -> None:
        """Changes a task's built model. A step that has been traced must be traced again."""

    def changes_for(self, policies: Policies) -> dict[str, Any]:
        """Returns the nested changes to the config that select the policies."""
        return {}

    def changes_for_reference(self) -> dict[str, Any]:
        """Returns the changes that give plain backpropagation's gradients in the least memory."""
        return self.changes_for("recompute" if "recompute" in self.policies else "store")

    def describe(self, policies: Policies) -> tuple[str, str]:
        """Returns the name and the value of the setting that selects the policies."""
        return "activations", "stored"

    def check_config(self) -> None:
        """Refuses a `trainer.recompute_backbone` that could have no effect."""
        if trainer_fields.recomputes_backbone(self._config) and self.policies == ("store",):
            raise InputError(
                f"trainer.recompute_backbone would have no effect. {self.why_only_stored} Remove "
                "it. trainer.accumulation_steps saves memory with any backbone."
            )

    def configure(self, model: tf_keras.Model) -> None:
        """Gives a newly built model the policies that its builder knows nothing of."""


def as_yaml(value: str | bool | Sequence[str | bool]) -> str:
    """Returns a word, a truth value or a list of them as a user would write it."""
    if isinstance(value, str | bool):
        return str(value).lower()
    return f"[{', '.join(map(as_yaml, value))}]"
