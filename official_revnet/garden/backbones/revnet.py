"""Our own backbone in any layout, whose `backprop` field holds a policy for each stage."""

from typing import Any

import tf_keras

from official_revnet.errors import InputError
from official_revnet.garden.backbones.interface import Backbone, Part, Policies, as_yaml
from official_revnet.garden.fields import backbone_fields, trainer_fields
from official_revnet.modeling import layouts


class RevNet(Backbone):
    """Its parts are its stages. The stem belongs to the first."""

    TYPES = ("revnet",)

    @property
    def policies(self) -> tuple[str, ...]:
        return layouts.backprop_modes(self._block.revnet)

    @property
    def configured_policies(self) -> Policies:
        return self._block.revnet.backprop

    @property
    def fix_for_drift(self) -> str | None:
        if self._block.revnet.exact:
            return None
        return "`exact: true` under task.model.backbone.revnet"

    @property
    def has_live_norms(self) -> bool:
        # Here `bn_trainable` covers the classifier's norm too.
        return self._trains_norms and super().has_live_norms

    @property
    def tile_size(self) -> int | None:
        return self._block.revnet.tile_size or None

    @property
    def why_no_tiles(self) -> str | None:
        if self._trains_norms:
            return (
                "With trained weights and `bn_trainable: false`, --memory can choose a tile_size, "
                "which fits images of any size."
            )
        if self._block.revnet.stochastic_depth_drop_rate:
            return (
                "Without stochastic_depth_drop_rate, --memory can choose a tile_size, which fits "
                "images of any size."
            )
        return None

    def smallest_tile(self, model: tf_keras.Model) -> int:
        return model.backbone.tiling().margins().smallest_tile

    def changes_for_tiles(self, tile_size: int | None) -> dict[str, Any]:
        return _changes(tile_size=tile_size)

    def configure(self, model: tf_keras.Model) -> None:
        """Tells the backbone of the levels below those that the decoder and the heads read."""
        lowest = min(
            (level for _, level in backbone_fields.levels_read(self._config.task.model)), default=0
        )
        levels = model.backbone.output_specs
        model.backbone.unread_levels = frozenset(each for each in levels if int(each) < lowest)

    def find_parts(self, model: tf_keras.Model) -> list[Part]:
        stem, (first, *later) = model.backbone.stem_and_stages()
        others = (Part(stage.name, (stage.name,)) for stage in later)
        return [Part(first.name, (stem.name, first.name)), *others]

    def set_policies(self, model: tf_keras.Model, policies: Policies) -> None:
        model.backbone.set_backprop(policies)

    def changes_for(self, policies: Policies) -> dict[str, Any]:
        return _changes(backprop=policies if isinstance(policies, str) else list(policies))

    def changes_for_reference(self) -> dict[str, Any]:
        return _changes(backprop="recompute", exact=False)

    def describe(self, policies: Policies) -> tuple[str, str]:
        return "backprop", as_yaml(policies)

    def check_config(self) -> None:
        if trainer_fields.recomputes_backbone(self._config):
            raise InputError(
                "trainer.recompute_backbone is for Model Garden's own backbones. Remove it, and "
                f"set task.model.backbone.revnet.backprop to {' or '.join(self.policies[:-1])}."
            )


def _changes(**fields: Any) -> dict[str, Any]:
    return {"task": {"model": {"backbone": {"revnet": fields}}}}
