"""Model Garden's classification task, for small images that are used at their own size.

The stock input pipeline assumes three channels, re-encodes as JPEG and crops as for ImageNet.
"""

import dataclasses
import functools

import numpy as np
import tensorflow as tf
import tf_keras
from official.core import input_reader, task_factory
from official.vision.configs import image_classification as stock_config

from official_revnet.errors import InputError
from official_revnet.garden.tasks import classifiers, small_image_sources
from official_revnet.modeling import head

_STOCK_PARSER_FIELDS = (
    "aug_crop",
    "aug_policy",
    "aug_type",
    "center_crop_fraction",
    "color_jitter",
    "crop_area_range",
    "is_multilabel",
    "mixup_and_cutmix",
    "random_erasing",
    "repeated_augment",
    "three_augment",
)


@dataclasses.dataclass
class DataConfig(stock_config.DataConfig):
    """Reads `input_path` if set, else `tfds_name`, else `sklearn_name`.

    Attributes:
      input_path: A folder of IDX files.
      sklearn_name: `digits`.
      tfds_split: The split, whatever the source.
      aug_pad: In training, pads each side by this many pixels and crops back at random.
      mean: Per channel, of pixels from 0 to 255. It is subtracted before `stddev` divides.
    """

    sklearn_name: str = ""
    aug_pad: int = 0
    mean: list[float] = dataclasses.field(default_factory=lambda: [127.5])
    stddev: list[float] = dataclasses.field(default_factory=lambda: [127.5])


@dataclasses.dataclass
class ModelConfig(stock_config.ImageClassificationModel):
    """The model. `add_head_activation` follows the head's norm with it, as the paper does."""

    add_head_activation: bool = False


@dataclasses.dataclass
class TaskConfig(stock_config.ImageClassificationTask):
    """The task. `subtract_mean_image` puts each pixel's training mean in place of `mean`."""

    subtract_mean_image: bool = False
    model: ModelConfig = dataclasses.field(default_factory=ModelConfig)
    train_data: DataConfig = dataclasses.field(default_factory=DataConfig)
    validation_data: DataConfig = dataclasses.field(default_factory=DataConfig)


@task_factory.register_task_cls(TaskConfig)
class SmallImageTask(classifiers.ClassificationTask):
    @functools.cached_property
    def mean_image(self) -> np.ndarray | None:
        """The mean of the training images, if `subtract_mean_image` is set."""
        if not self.task_config.subtract_mean_image:
            return None
        examples = source_of(self.task_config.train_data)
        self._check_examples(examples, self.task_config.train_data)
        total, count = np.zeros(self.task_config.model.input_size), 0
        for images, _ in examples.batch(1024).as_numpy_iterator():
            total, count = total + images.sum(0, np.float64), count + len(images)
        return np.round(total / count, 3)

    def build_model(self) -> tf_keras.Model:
        config = self.task_config.model
        stock = super().build_model()
        if not config.add_head_activation:
            return stock
        if not config.add_head_batch_norm:
            raise InputError(
                "task.model.add_head_activation follows the head's norm, but add_head_batch_norm "
                "is false. Set both alike."
            )
        options = {
            **config.norm_activation.as_dict(),
            "kernel_initializer": config.kernel_initializer,
            "kernel_regularizer": stock.get_config()["kernel_regularizer"],
        }
        frozen = classifiers.has_frozen_norms(stock.backbone)
        paper_head = head.Head(
            config.num_classes, options, config.dropout_rate, frozen_statistics=frozen, name="head"
        )
        return head.HeadedBackbone(stock.backbone, paper_head)

    def build_inputs(
        self, params: DataConfig, input_context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        _refuse_stock_parser_fields(params)
        examples = source_of(params)
        self._check_examples(examples, params)
        if input_context:
            examples = examples.shard(
                input_context.num_input_pipelines, input_context.input_pipeline_id
            )
        examples = examples.cache()
        if params.is_training:
            # Whole epochs, reshuffled, take the place of the reader's shuffle buffer.
            examples = examples.shuffle(examples.cardinality(), seed=params.seed).repeat()
        mean = params.mean if self.mean_image is None else self.mean_image
        reader = input_reader.InputReader(
            params.replace(input_path="", tfds_name="", cache=False, shuffle_buffer_size=1),
            parser_fn=functools.partial(_prepare, params, np.array(mean, np.float32)),
        )
        return reader.read(input_context, examples)

    def _check_examples(self, examples: tf.data.Dataset, params: DataConfig) -> None:
        model = self.task_config.model
        shape = examples.element_spec[0].shape
        if not shape.is_compatible_with(model.input_size):
            raise InputError(
                f"task.model.input_size is {list(model.input_size)}, but the images have shape "
                f"{shape.as_list()}. This experiment does not resize: set input_size to that."
            )
        for name in ("mean", "stddev"):
            if len(params.get(name)) not in (1, shape[-1]):
                raise InputError(f"{name} is {params.get(name)}. Give one value per channel.")
        labels = examples.map(lambda _, label: tf.cast(label, tf.int64)).batch(4096)
        highest = max((int(tf.reduce_max(batch)) for batch in labels), default=None)
        if highest is None:
            raise InputError(f"Split {params.tfds_split!r} has no examples. Choose another.")
        if highest >= model.num_classes:
            raise InputError(
                f"The data has the label {highest}, but task.model.num_classes is "
                f"{model.num_classes}. Set it to at least {highest + 1}."
            )


def source_of(params: DataConfig) -> tf.data.Dataset:
    if params.input_path:
        return small_image_sources.from_idx(params.input_path, params.tfds_split)
    if params.tfds_name:
        return small_image_sources.from_tfds(
            params.tfds_name, params.tfds_split, params.tfds_data_dir
        )
    if params.sklearn_name == "digits":
        return small_image_sources.from_digits(params.tfds_split)
    raise InputError(
        "No data is named. Set input_path to a folder of IDX files, or tfds_name, or "
        "sklearn_name: digits."
    )


def _refuse_stock_parser_fields(params: DataConfig) -> None:
    given, defaults = params.as_dict(), DataConfig().as_dict()
    for name in _STOCK_PARSER_FIELDS:
        # YAML reads a tuple back as a list.
        if given[name] and tf.nest.flatten(given[name]) != tf.nest.flatten(defaults[name]):
            raise InputError(
                f"{name} has no effect in the small-image experiments, which augment with aug_pad "
                "and aug_rand_hflip. Remove it, or train revnet_imagenet on TFRecords."
            )


def _prepare(
    params: DataConfig, mean: np.ndarray, image: tf.Tensor, label: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    image = (tf.cast(image, tf.float32) - mean) / list(params.stddev)
    if params.is_training and params.aug_pad:
        margin = [params.aug_pad] * 2
        image = tf.image.random_crop(tf.pad(image, [margin, margin, [0, 0]]), image.shape)
    if params.is_training and params.aug_rand_hflip:
        image = tf.image.random_flip_left_right(image)
    return tf.cast(image, params.dtype), tf.cast(label, tf.int32)
