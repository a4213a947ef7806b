"""Model Garden's own backbones, whose blocks `trainer.recompute_backbone` recomputes.

Only each block's `call` is replaced. A layer around the block would move its weights in
checkpoints, and the builders offer no way to give them a subclass. What lies outside the blocks,
such as a ResNet's stem, is stored.
"""

import abc
import types
from typing import Any

import numpy as np
import tf_keras
from official.vision.modeling.backbones import mobilenet
from official.vision.modeling.layers import nn_blocks

from official_revnet.errors import InputError
from official_revnet.garden.backbones.interface import Backbone, Part, Policies, as_yaml
from official_revnet.reversible.recompute_grad import recompute_grad

Stage = list[tf_keras.layers.Layer]
_BLOCKS = (
    nn_blocks.ResidualBlock,
    nn_blocks.BottleneckBlock,
    nn_blocks.InvertedBottleneckBlock,
    nn_blocks.UniversalInvertedBottleneckBlock,
    nn_blocks.DepthwiseSeparableConvBlock,
    nn_blocks.MultiHeadSelfAttentionBlock,
    nn_blocks.TransformerEncoderBlock,
    mobilenet.Conv2DBNBlock,
)
_FIELD = "recompute_backbone"
_TRANSFORMER_STAGES = 4


class _RowOfBlocks(Backbone, abc.ABC):
    """A backbone whose blocks run one after another. A subclass groups them into stages."""

    @abc.abstractmethod
    def _find_stages(self, backbone: tf_keras.Model) -> list[Stage]:
        """Returns each stage's layers. They need not all be blocks."""

    @property
    def policies(self) -> tuple[str, ...]:
        is_frozen = self._config.task.get("freeze_backbone")
        has_choice = _FIELD in self._config.trainer and not is_frozen
        return ("recompute", "store") if has_choice else ("store",)

    @property
    def configured_policies(self) -> Policies:
        value = self._config.trainer.get(_FIELD, False)
        policy = {True: "recompute", False: "store"}
        return policy[value] if isinstance(value, bool) else [policy[each] for each in value]

    @property
    def why_only_stored(self) -> str:
        if self._config.task.get("freeze_backbone"):
            return "With task.freeze_backbone, the backbone keeps no activations to recompute."
        return super().why_only_stored

    def find_parts(self, model: tf_keras.Model) -> list[Part]:
        return [
            Part(f"stage {number}", tuple(layer.name for layer in stage))
            for number, stage in enumerate(self._find_stages(model.backbone), 1)
        ]

    def set_policies(self, model: tf_keras.Model, policies: Policies) -> None:
        stages = self._find_stages(model.backbone)
        if isinstance(policies, str):
            policies = [policies] * len(stages)
        if len(policies) != len(stages):
            raise InputError(
                f"trainer.recompute_backbone has {len(policies)} entries, but this {self.type} has "
                f"{len(stages)} stages. Give true or false, or one of those for each stage."
            )
        for stage, policy in zip(stages, policies, strict=True):
            for block in (layer for layer in stage if isinstance(layer, _BLOCKS)):
                plain = types.MethodType(type(block).call, block)
                block.call = recompute_grad(plain) if policy == "recompute" else plain

    def changes_for(self, policies: Policies) -> dict[str, Any]:
        if _FIELD not in self._config.trainer:
            return {}
        return {"trainer": {_FIELD: _as_field(policies)}}

    def describe(self, policies: Policies) -> tuple[str, str]:
        return _FIELD, as_yaml(_as_field(policies))

    def configure(self, model: tf_keras.Model) -> None:
        if self.configured_policies != "store":
            self.set_policies(model, self.configured_policies)


class ConvNet(_RowOfBlocks):
    """Each block with a stride starts a stage, unless it is the first."""

    TYPES = ("resnet", "dilated_resnet", "mobilenet", "efficientnet")

    def _find_stages(self, backbone: tf_keras.Model) -> list[Stage]:
        blocks = [layer for layer in backbone.layers if isinstance(layer, _BLOCKS)]
        openers = [block for block in blocks[1:] if block.get_config().get("strides", 1) > 1]
        stages: list[Stage] = [[]]
        for layer in backbone.layers:
            if layer in openers:
                stages.append([])
            stages[-1].append(layer)
        return stages


class VisionTransformer(_RowOfBlocks):
    """Its blocks are all alike, so each quarter of them is a stage."""

    TYPES = ("vit",)

    @property
    def _trains_norms(self) -> bool:
        return False  # Layer norms take no statistics over the batch.

    def _find_stages(self, backbone: tf_keras.Model) -> list[Stage]:
        blocks = [each for each in backbone.submodules if isinstance(each, _BLOCKS)]
        quarters = np.array_split(range(len(blocks)), min(len(blocks), _TRANSFORMER_STAGES))
        return [[blocks[index] for index in quarter] for quarter in quarters]


def _as_field(policies: Policies) -> bool | list[bool]:
    """Returns the value of `trainer.recompute_backbone`: one truth value if all stages agree."""
    recomputed = [each == "recompute" for each in np.atleast_1d(policies).tolist()]
    return recomputed if len(set(recomputed)) > 1 else recomputed[0]
