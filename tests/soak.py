"""Kills a training run at random moments, and checks that it ends as an undisturbed one does.

python tests/soak.py
"""

import random
import re
import sys
import tempfile
import time

from support import commands

KILLS, STEPS = 20, 1000
# Saving this often makes some kills land inside a save.
CHANGES = {"trainer.steps_per_loop": 2, "trainer.checkpoint_interval": 2}


def main():
    sys.path.insert(0, str(commands.ROOT))
    moments, reached = random.Random(0), 0
    with tempfile.TemporaryDirectory() as model_dir:
        for kill in range(KILLS + 1):
            run = commands.start_training("revnet_digits", model_dir, CHANGES)
            if kill < KILLS:
                run.wait_for("| loss" if kill % 4 != 3 else "revnet_digits: ")
                time.sleep(moments.uniform(0, 3))
            result = run.finish(timeout=0 if kill < KILLS else 900)
            assert result.status == (-9 if kill < KILLS else 0), result
            restored = re.search(r"Restored .*ckpt-(\d+)", result.out)
            step = int(restored[1]) if restored else 0
            assert step >= reached, result
            reached = step
            print(f"run {kill + 1} began at step {step}, warnings: {result.out.count('warning')}")
        metrics = commands.metrics(model_dir)
    print(metrics)
    assert reached > 0
    assert metrics["step"] == STEPS
    assert metrics["accuracy"] > 0.97


if __name__ == "__main__":
    main()
