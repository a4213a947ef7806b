import os
import platform

# Read as TensorFlow loads, and set as the commands set them.
os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1" if platform.machine() == "x86_64" else "0")
os.environ["NO_GCE_CHECK"] = "true"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# Polishing machine code takes XLA far longer than the tiny programs run.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# Peaks of memory depend on how many ops run side by side, which would follow the cores.
os.environ["TF_NUM_INTEROP_THREADS"] = "2"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


def pytest_configure(config):
    if not config.getoption("numprocesses"):  # The process that hands out tests needs none of it.
        for name in ("process", "order", "runs", "scenes", "tiled_runs", "profiles"):
            config.pluginmanager.import_plugin(f"support.{name}")
