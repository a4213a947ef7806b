"""The experiment of DeepLab, for class maps."""

from official_revnet.data import survey
from official_revnet.data.census import Census
from official_revnet.data.recipes import dense, recipe
from official_revnet.data.recipes.recipe_options import Config
from official_revnet.labels import label_kinds


class DeepLab(dense.Dense):
    experiment, labels, zoom = "seg_revnet_pascal", label_kinds.CLASS_MAPS, (0.75, 1.5)

    def _network(self) -> Config:
        own, is_large = self._data.size, self._is_large
        longer = self._options.image_size or min(max(own), 512 if is_large else 256)
        size, level = recipe.in_proportion(own, longer, 32), 4 if is_large else 3
        model: Config = {
            "input_size": [*size, 3],
            "backbone": recipe.backbone(is_large, [32, 64, 128, 256], output_stride=2**level),
        }
        if not is_large:
            aspp = {"level": level, "num_filters": 64, "dilation_rates": [2, 4, 8]}
            model |= {"decoder": {"aspp": aspp}, "head": {"level": level}}
        least, most = self.zoom
        return {
            "model": model,
            "train_data": {"output_size": size, "aug_scale_min": least, "aug_scale_max": most},
            "validation_data": {"output_size": list(size), "resize_eval_groundtruth": True},
        }

    def _object_sides(self, census: Census) -> survey.ObjectSides | None:
        return survey.rank_sides(census.region_sides) if census.region_sides else None

    def _fit_to_records(self, task: Config, census: Census) -> None:
        """Nothing does."""
