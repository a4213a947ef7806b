"""A fixture that lets tests of plans and budgets share what tracing a step has found."""

import pytest

from official_revnet import dotted
from official_revnet.garden import optimizers
from official_revnet.planning import steps

_found = {}


@pytest.fixture
def shared_profiles(monkeypatch):
    """A profile holds for any batch and any budget, so a step is traced once for each policy."""
    start, profile = steps.Step.__init__, steps.Step.profile

    def start_with_a_key(self, config, replicas=1):
        start(self, config, replicas)
        fields = dotted.flatten(config.as_dict()).items()
        self.key = repr([replicas, *(x for x in fields if "global_batch_size" not in x[0])])

    def profile_once(self, policies):
        if (key := (self.key, repr(policies))) in _found:
            self.backbone.set_policies(self.train_step.model, policies)
            optimizers.create_state(self.train_step.optimizer, self.train_step.model)
        else:
            _found[key] = profile(self, policies)
        return _found[key]

    monkeypatch.setattr(steps.Step, "__init__", start_with_a_key)
    monkeypatch.setattr(steps.Step, "profile", profile_once)
