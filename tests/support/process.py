"""Sets up TensorFlow in a process that runs tests, and restores its state between them."""

import gc
import os
import re

import keras
import pytest
import tensorflow as tf
import tf_keras
from official.core.config_definitions import RuntimeConfig

from official_revnet.hardware import devices
from support import autograph_cache, commands, graph_cleanup, graph_passes, preloaded  # noqa: F401

# These are about files, settings and messages, so they do without TensorFlow's graph passes.
WITHOUT_GRAPH_PASSES = re.compile(
    r"tests/(config|data|hardware|garden/test_(inference|gpu)"
    r"|serving/(?!test_agreement|.*::test_check)"
    r"|test_(docs.py::test_(commands|the_recipes)|errors|released|waiting)"
    r"|training/test_(adopting|best|changed|faults|import|init|plain|rerun|train))"
)

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
devices.schedule_xla_for_memory()
graph_passes.install()


@pytest.fixture
def with_op_stacks(monkeypatch):
    monkeypatch.setenv(commands.KEEP_OP_STACKS, "1")


@pytest.fixture
def eagerly():
    """Deep networks take far longer to trace than to run once."""
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


@pytest.fixture(autouse=True)
def graph_passes_where_they_matter(request):
    with graph_passes.switched(not WITHOUT_GRAPH_PASSES.match(request.node.nodeid)):
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_autograph_output(once):
    os.environ[autograph_cache.FOLDER_VARIABLE] = str(once("autograph", os.mkdir))


@pytest.fixture(autouse=True)
def fresh_keras_settings():
    keras.utils.set_random_seed(0)
    tf_keras.utils.set_random_seed(0)
    yield
    keras.mixed_precision.set_global_policy("float32")
    tf_keras.mixed_precision.set_global_policy("float32")
    tf_keras.backend.set_image_data_format("channels_last")


def pytest_collection_finish():
    """Spares each garbage collection a search of the libraries, and makes collections rare."""
    gc.freeze()
    gc.set_threshold(200_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Frees a test's graphs once pytest has let go of its fixtures."""
    result = yield
    graph_cleanup.free_graphs_now_and_then()
    return result


@pytest.fixture(params=[tf_keras, keras], ids=["tf_keras", "keras3"])
def library(request):
    return request.param


@pytest.fixture(scope="session")
def strategy():
    """The one that runs in this process share: the collectives of two would get mixed up."""
    return devices.create_strategy(RuntimeConfig(distribution_strategy="mirrored", num_gpus=0))
