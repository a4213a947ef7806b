"""Long work says what it is doing."""

import io
import re
import threading
import time

import pytest
from support import datasets, jobs

import official_revnet
from official_revnet import waiting


class Screen(io.StringIO):
    def __init__(self, is_a_terminal):
        super().__init__()
        self.isatty = lambda: is_a_terminal

    def wait_for(self, text):
        deadline = time.monotonic() + 60
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.01)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(waiting, "SECONDS_BETWEEN_LINES", 0.002)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("is_a_terminal", [False, True])
def test_a_stage_is_shown_while_its_thread_is_busy(is_a_terminal):
    screen = Screen(is_a_terminal)
    with waiting.Status(screen) as status:
        status.begin("tracing")
        screen.wait_for("tracing | 00:0")
        for index in status.counting(range(2000), "reading", "images", 2000):
            if index == 1500:
                screen.wait_for("reading | 1,500 of 2,000 images")
    assert " left" in screen.getvalue()
    assert ("\n" in screen.getvalue()) != is_a_terminal
    assert not [each for each in threading.enumerate() if "_show" in each.name]


def test_quick_work_shows_nothing():
    with waiting.Status(screen := Screen(False)) as status:
        status.begin("tracing")
    assert not screen.getvalue()


@pytest.mark.usefixtures("impatient")
def test_every_job_shows_its_long_stages(tmp_path, capsys):
    datasets.class_folders(tmp_path / "photos")
    data = official_revnet.prepare(tmp_path / "photos", tmp_path / "data")
    assert re.search(r"writing the records \| \d+ of 30 images", capsys.readouterr().out)

    text = jobs.train(data, jobs.SMALLEST, model_dir=tmp_path / "run", epochs=1)
    stages = ("building the network", "tracing and running the first step", "validating | 0 batch")
    assert all(stage in text for stage in stages)
    assert "tracing" not in text[re.search("^step ", text, re.M).start() :]

    official_revnet.evaluate(tmp_path / "run", data, output_dir=tmp_path / "scores")
    printed = capsys.readouterr()
    assert "evaluating | " in printed.err
    assert not printed.out
