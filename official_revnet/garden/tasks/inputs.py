"""A task's own input pipeline, with its labels checked and its faults traced to a record."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import tensorflow as tf
from official.common import dataset_fn
from official.core import base_task, config_definitions, input_reader
from official.modeling import hyperparams
from official.vision.dataloaders import classification_input, input_reader_factory

from official_revnet import batches
from official_revnet.errors import InputError
from official_revnet.garden import quick_tracing
from official_revnet.garden.tasks import anchor_matching, kinds, label_checks, validation
from official_revnet.garden.tasks import tiled_validation as tiled
from official_revnet.hardware import devices
from official_revnet.reversible.compat import tf_internals
from official_revnet.shapes import windows

# Reading this many records first is quick. A bad one in validation would otherwise show late.
_RECORDS_CHECKED_FIRST = {"train_data": 256, "validation_data": 2048}
# Parsing takes as long as its result is large, so above this size fewer are read.
_PIXELS_FOR_A_FULL_CHECK = 512 * 512
OUT_OF_MEMORY = (
    "Out of memory while reading the data. Whatever was saved before is intact. Lower "
    "shuffle_buffer_size or global_batch_size, turn cache off, or store smaller images."
)
_HOW_TO_GET_DATA = (
    "It needs TFRecords. `revnet prepare SOURCE OUT` writes them from folders of labelled "
    "images, ImageNet's too, and prints the command that trains on them."
)
_patching = threading.RLock()


class Pipeline:
    """Builds and checks the data set of one split.

    Args:
      key: `train_data` or `validation_data`.
      threads: The most examples to parse at once, if memory is short.
    """

    def __init__(self, task: base_task.Task, key: str, threads: int | None = None) -> None:
        self._task, self.key, self._threads = task, key, threads
        self._params: config_definitions.DataConfig = task.task_config.get(key)
        self._files: list[str] = []
        self._steps: dict[str, Callable[..., Any]] = {}
        self._pixels = 1

    def build(self, input_context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
        """Builds the task's data set, with our checks put between its decoder and parser."""
        params = self._params
        replicas = input_context.num_replicas_in_sync if input_context else 1
        if problem := batches.find_uneven_split(self.key, params.global_batch_size or 0, replicas):
            raise InputError(problem)
        area = params.get("crop_area_range")  # The stock task does not pass this on.
        extra = {"crop_area_range": tuple(area)} if area else {}
        with _patching:
            parser = functools.partial(classification_input.Parser, **extra)
            reader = functools.partial(self._reader, input_reader_factory.input_reader_generator)
            with (
                _replaced(classification_input, "Parser", parser),
                _replaced(input_reader_factory, "input_reader_generator", reader),
            ):
                dataset = self._task.build_inputs(params, input_context)
        shape = tf.nest.flatten(dataset.element_spec)[0].shape
        self._check_channels(shape)
        self._pixels = shape[1:3].num_elements() or 1
        if self.key == "validation_data" and self._task.task_config.get("tile_size"):
            self._files, self._pixels = matching_files(params, self.key), windows.MOST_PIXELS_HELD
            self._steps = {
                "dataset_fn": dataset_fn.pick_dataset_fn(params.file_type),
                "decoder_fn": tiled.Tiles(self._task.task_config).decode,
                "parser_fn": tf.identity,
            }
        if self._threads and not dataset.options().threading.private_threadpool_size:
            options = tf.data.Options()
            options.threading.private_threadpool_size = self._threads
            dataset = dataset.with_options(options)
        return dataset

    def check_first_records(self) -> None:
        """Parses some records of each file, to fail early. Call it after `build`."""
        share = min(_PIXELS_FOR_A_FULL_CHECK / self._pixels, 1)
        budget = math.ceil(share * _RECORDS_CHECKED_FIRST[self.key])
        files = self._files[:: math.ceil(len(self._files) / budget) or 1]
        if files and not self._read(files, math.ceil(budget / len(files))):
            raise InputError(f"task.{self.key}.input_path: {files[0]} is empty. {_HOW_TO_GET_DATA}")

    def check_every_record(self) -> None:
        self._read(self._files, -1)

    def decoded(self, count: int) -> Iterator[Any]:
        """Returns the first examples, as the task's decoder gives them. Call it after `build`."""
        if self._files and self._steps:
            decode = tf.function(self._steps["decoder_fn"])
            yield from map(decode, self._steps["dataset_fn"](self._files[0]).take(count))

    def _reader(self, stock: Callable[..., Any], params: Any, **steps: Any) -> Any:
        self._files = matching_files(self._params, self.key)
        if "decoder_fn" in steps and "parser_fn" in steps:
            config = self._task.task_config
            steps["decoder_fn"] = label_checks.checking_decoder(steps["decoder_fn"], config)
            steps["parser_fn"] = label_checks.checking_parser(steps["parser_fn"], config)
            if is_detector := kinds.detects(config):
                steps["parser_fn"] = _matching_in_bounded_memory(steps["parser_fn"])
            if is_detector and self._files and self.key == "validation_data":
                steps["decoder_fn"], steps["parser_fn"] = validation.carrying_area_scale(
                    steps["decoder_fn"], steps["parser_fn"]
                )
            steps["parser_fn"] = _traced(steps["parser_fn"])
            self._steps = steps
        return stock(params, **steps)

    def _check_channels(self, shape: tf.TensorShape) -> None:
        size = self._task.task_config.model.get("input_size")
        if size and shape.rank == 4 and shape[-1] not in (None, size[-1]):
            raise InputError(
                f"task.model.input_size is {list(size)}, but this task reads every image with "
                f"{shape[-1]} channels, grey ones too. End input_size with {shape[-1]}."
            )

    def _read(self, files: list[str], records_each: int) -> int:
        """Parses records, and returns how many it read. If one fails, it names the first."""
        steps = self._steps
        if not (steps and files):
            return len(files)

        @tf.function
        def parse(record: Any) -> Any:
            return steps["parser_fn"](steps["decoder_fn"](record))

        def read(file: Any) -> tf.data.Dataset:
            return steps["dataset_fn"](file).take(records_each)

        # A pipeline is quicker than a call for each record, but does not say which one has failed.
        with contextlib.suppress(tf.errors.OpError):
            parsed = tf.data.Dataset.from_tensor_slices(files).flat_map(read).map(parse)
            return int(parsed.reduce(0, lambda count, _: count + 1))
        total = 0
        for file in files:
            count = 0
            try:
                for record in read(file):
                    parse(record)
                    count += 1
            except tf.errors.OpError as error:
                if devices.is_out_of_memory(error):
                    raise InputError(OUT_OF_MEMORY) from error
                raise InputError(f"{file}, record {count + 1}: {_problem(error)}") from error
            total += count
        return total


def matching_files(params: config_definitions.DataConfig, key: str) -> list[str]:
    """Returns the files of the data block `key`. TFDS data has none."""
    paths, place = params.input_path, f"task.{key}.input_path"
    if params.tfds_name:
        if paths:
            raise InputError(f"{place} and tfds_name are both set. Set one of them to ''.")
        return []
    groups = paths.as_dict().values() if isinstance(paths, hyperparams.Config) else [paths]
    try:
        files = [file for group in groups for file in input_reader.match_files(group or "")]
    except (ValueError, tf.errors.OpError) as error:
        problem = f"{place} is {paths!r}, which matches no file."
        raise InputError(f"{problem} {_HOW_TO_GET_DATA}") from error
    for file in files:
        if not tf.io.gfile.exists(file) or tf.io.gfile.isdir(file):
            raise InputError(f"{place} names {file}, which is not a file. {_HOW_TO_GET_DATA}")
    return files


def is_from_pipeline(error: tf.errors.OpError) -> bool:
    bad_data = isinstance(error, tf.errors.InvalidArgumentError | tf.errors.DataLossError)
    return bad_data and "Iterator" in error.message


def _matching_in_bounded_memory(parser: Callable[..., Any]) -> Callable[..., Any]:
    def parse(example: Any) -> Any:
        with _patching, anchor_matching.bounded():
            return parser(example)

    return parse


def _traced(parser: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the parser as a function that the pipeline and the check trace once between them.

    With deterministic ops it stays a single op. Otherwise `tf.data` would move the random draws
    into a function of their own, which leaves dangling control inputs in RetinaNet's parser.
    """
    in_one_piece = {"_noinline": True} if tf_internals.is_op_determinism_enabled() else None
    return quick_tracing.function(parser, experimental_attributes=in_one_piece)


def _problem(error: tf.errors.OpError) -> str:
    if problem := label_checks.problem_in(error):
        return problem
    if isinstance(error, tf.errors.DataLossError):
        return (
            "the file is cut short or damaged, or is not a TFRecord file of the configured "
            "file_type. Copy or prepare it again."
        )
    lines = [line.strip() for line in error.message.splitlines() if "[[" not in line]
    return (
        f"it cannot be decoded ({next(filter(None, reversed(lines)), '')}). Write the file again "
        "without it; `revnet prepare` skips unreadable images."
    )


@contextlib.contextmanager
def _replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    """Makes a module's callable act as `value`, for this thread only."""
    thread, original = threading.get_ident(), getattr(module, name)

    def by_thread(*args: Any, **kwargs: Any) -> Any:
        return (value if threading.get_ident() == thread else original)(*args, **kwargs)

    with mock.patch.object(module, name, by_thread):
        yield
