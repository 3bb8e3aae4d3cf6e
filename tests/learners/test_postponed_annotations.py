"""A user's own learner, in a module whose annotations are text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

import curemix as cm
from curemix.learners.learner import Setting, only

if TYPE_CHECKING:
    from pathlib import Path

Variances = Setting[float]


@dataclass(frozen=True)
class Aliased(cm.learners.Learner):
    variance: Variances = (1e-9, 1.0)

    def train(self, task):
        return cm.learners.Linear(only(self.variance)).train(task)


@dataclass(frozen=True)
class WithUnseenType(Aliased):
    variance: Setting[float] = (1e-9, 1.0)
    log: Path | None = None


@pytest.mark.parametrize("kind", [Aliased, WithUnseenType])
def test_its_settings_are_searched_and_checked(kind):
    data = cm.simulate(scenario=1, n=200, random_state=0)
    model = cm.CureModel("z1 + z2", "1", learner=kind()).fit(data, time="time", event="event")
    assert model.settings_["variance"] == 1.0
    with pytest.raises(cm.InputError, match="takes a positive number"):
        kind(variance=-1)
