"""Choosing devices and explaining their faults. The GPUs here are only a longer list of devices."""

import json
import os

import pytest
import tensorflow as tf
from official.core.config_definitions import RuntimeConfig
from support import cards, commands

from official_revnet import registry_imports  # noqa: F401
from official_revnet.config import loading
from official_revnet.errors import InputError
from official_revnet.hardware import devices
from official_revnet.jobs import memory_limit
from official_revnet.runs import model_dirs
from official_revnet.training import faults

WORKERS = {"runtime.distribution_strategy": "multi_worker_mirrored"}
RING = {**WORKERS, "runtime.all_reduce_alg": "ring"}


@pytest.fixture
def two_gpus(monkeypatch):
    cards.pretend(monkeypatch, cards.AMPERE, cards.AMPERE)


@pytest.fixture
def cluster(monkeypatch):
    """No test that uses it gets as far as connecting."""
    workers = {"worker": ["127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"]}
    task = {"type": "worker", "index": 0}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": workers, "task": task}))
    monkeypatch.delattr("official.common.distribute_utils.get_distribution_strategy")


def runtime(changes, *files):
    return loading.load("revnet_digits", files, commands.nested(changes)).runtime


@pytest.mark.usefixtures("two_gpus")
def test_xla_is_the_default_on_gpus_except_with_ring_collectives():
    assert runtime(WORKERS).enable_xla
    assert not runtime(RING).enable_xla


@pytest.mark.usefixtures("two_gpus", "cluster")
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (RING, "all_reduce_alg: ring"),
        ({**WORKERS, "runtime.num_gpus": 0}, "several workers on CPUs"),
        ({"runtime.num_gpus": 0}, "several CPU replicas"),
    ],
)
def test_xla_is_refused_where_it_cannot_exchange_gradients(changes, cause):
    with pytest.raises(InputError, match=f"runtime.enable_xla is true.*{cause}"):
        devices.create_strategy(runtime({**changes, "runtime.enable_xla": True}))


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(
    ("recorded", "given", "expected"),
    [
        ((0, False), {}, (2, True)),
        ((8, True), {}, (2, True)),
        ((8, False), {}, (2, False)),  # Not the default there, so the user's choice.
        ((8, True), {"runtime.num_gpus": 0}, (0, False)),
    ],
)
def test_a_runs_params_do_not_choose_the_devices(recorded, given, expected, tmp_path):
    params = loading.load("revnet_digits").as_dict()
    params["runtime"] |= dict(zip(("num_gpus", "enable_xla"), recorded, strict=True))
    model_dirs.write(str(tmp_path), "revnet_digits", params, None)
    resumed = runtime(given, f"{tmp_path}/params.yaml")
    assert (resumed.num_gpus, resumed.enable_xla) == expected


@pytest.mark.usefixtures("two_gpus", "cluster")
def test_every_workers_devices_share_the_batch():
    assert devices.count(runtime(WORKERS)) == 6


@pytest.mark.parametrize(
    "error",
    [
        tf.errors.UnknownError(None, None, "RESOURCE_EXHAUSTED: Out of memory while trying"),
        tf.errors.InternalError(None, None, "Failed copying: Dst tensor is not initialized."),
        MemoryError(),
    ],
)
def test_every_way_of_reporting_a_full_device(error):
    with pytest.raises(InputError, match="Out of memory"), faults.explained("run", False):
        raise error


@pytest.mark.parametrize(
    ("listing", "files"),
    [
        ("0::/", {"memory.max": 2**30}),
        ("0::/a/b", {"a/memory.max": 2**30, "a/b/memory.max": "max"}),
        ("5:cpu:/\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": 2**30}),
    ],
)
def test_the_memory_limit_is_the_containers(listing, files, tmp_path):
    assert memory_limit.in_bytes(tmp_path) > 2**30
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": listing, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory_limit.in_bytes(tmp_path) == 2**30


@pytest.mark.parametrize(
    ("xla", "given", "expected"),
    [
        (False, "", ""),
        (True, "--other", "--other --xla_cpu_enable_concurrency_optimized_scheduler=false"),
        (True, *["--xla_cpu_enable_concurrency_optimized_scheduler=true"] * 2),
    ],
)
def test_xla_on_a_cpu_orders_for_memory_unless_the_user_chose(xla, given, expected, monkeypatch):
    tf.function(tf.square, jit_compile=True)(1.0)  # XLA reads this process's own flags first.
    monkeypatch.setenv("XLA_FLAGS", given)

    devices.create_strategy(RuntimeConfig(distribution_strategy="off", enable_xla=xla))

    assert os.environ["XLA_FLAGS"] == expected
