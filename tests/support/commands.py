"""Runs `train.py` and `revnet` in processes of their own.

They are forked from a server that has imported TensorFlow but not started it, which saves each
test most of its time.
"""

import dataclasses
import gc
import importlib
import json
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
TIMEOUT = 600
KEEP_OP_STACKS = "REVNET_TESTS_KEEP_OP_STACKS"

# The server finds `support` only by this: before Python 3.12.8 it ignores the path that it is sent.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [f"{ROOT}/tests", os.getenv("PYTHONPATH")]))
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["support.preloaded"])


@dataclasses.dataclass
class Result:
    status: int
    out: str
    err: str

    def succeeded(self):
        assert self.status == 0, self.out + self.err
        return self

    def refused(self, *phrases):
        """With a message, not a traceback."""
        assert self.status == 1, self.out + self.err
        assert "Traceback" not in self.err, self.err
        assert "In call to configurable" not in self.err, self.err
        for phrase in phrases:
            assert str(phrase) in self.err
        return self


class Command:
    """`setup` is Python text to run first. `program` is a script, or else a module.

    `fresh` imports TensorFlow anew, for settings that it reads as it loads.
    """

    def __init__(self, *arguments, program=None, cwd=None, env=None, setup="", fresh=False):
        self._folder = tempfile.TemporaryDirectory()
        self._files = [Path(self._folder.name, name) for name in ("out", "err")]
        for file in self._files:
            file.touch()
        # The server has the environment of the test that started it.
        env = {KEEP_OP_STACKS: os.environ.get(KEEP_OP_STACKS, ""), **(env or {})}
        task = ([str(each) for each in arguments], program, cwd or self._folder.name, env, setup)
        processes = multiprocessing.get_context("spawn") if fresh else _processes
        self.process = processes.Process(target=_main, args=(self._files, *task), daemon=True)
        self.process.start()

    def wait_for(self, text):
        deadline = time.monotonic() + TIMEOUT
        while text not in self._files[0].read_text():
            assert self.process.is_alive(), self.finish()
            assert time.monotonic() < deadline, self.finish(0)
            time.sleep(0.05)
        return self

    def signal(self, number):
        os.kill(self.process.pid, number)
        return self

    def finish(self, timeout=TIMEOUT):
        self.process.join(timeout)
        self.process.kill()
        self.process.join()
        if self.process.exitcode < 0:
            time.sleep(1)  # Another process reports a crash.
        with self._folder:
            return Result(self.process.exitcode, *(file.read_text() for file in self._files))


def _main(files, arguments, program, cwd, env, setup):
    for descriptor, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # Ignored if started with `&`.
    os.chdir(cwd)
    # Tiny ops gain nothing from threads, which spin while another test needs the core.
    os.environ.update({"TF_NUM_INTRAOP_THREADS": "1", **env})
    gc.freeze()  # Collecting would copy every page that is shared with the server.
    importlib.import_module("support.preloaded")  # Only a fresh process has yet to.
    sys.modules["tf_keras"].utils.set_random_seed(0)
    exec(setup, {})
    sys.argv = ["revnet", *arguments]
    if program is None:
        from official_revnet.cli import main

        main.main()
    elif str(program).endswith(".py"):
        runpy.run_path(str(program), run_name="__main__")
    else:
        runpy.run_module(program, run_name="__main__", alter_sys=True)


def revnet(*arguments, **options):
    return Command(*arguments, **options).finish()


def nested(changes):
    """Turns dotted keys into the JSON that `--params_override` takes."""
    tree = {}
    for key, value in changes.items():
        *parents, name = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = value
    return json.dumps(tree, default=str)


def training_flags(experiment, model_dir, changes):
    override = nested({"trainer.preemption_on_demand_checkpoint": False, **(changes or {})})
    return f"--experiment={experiment}", f"--model_dir={model_dir}", f"--params_override={override}"


def start_training(experiment, model_dir, changes=None, *flags, **options):
    options = {"program": ROOT / "train.py", **options}
    return Command(*training_flags(experiment, model_dir, changes), *flags, **options)


def train(*arguments, **options):
    return start_training(*arguments, **options).finish()


def metrics(model_dir):
    return json.loads(Path(model_dir, "metrics.json").read_text())


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
