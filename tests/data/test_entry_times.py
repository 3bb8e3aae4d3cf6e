"""Entry times that mean something other than they seem to."""

import warnings

import numpy as np
import pandas as pd
import pytest

import curemix as cm
from curemix.data.sample import gather

ROLES = {"entry": "start", "time": "stop", "event": "e"}


def inclusive(last_day):
    """Days 1 to 30, and 31 to the last, on which every other subject has the event."""
    first = pd.DataFrame({"id": range(10), "start": 1, "stop": 30, "e": 0})
    return pd.concat([first, first.assign(start=31, stop=last_day, e=first["id"] % 2)])


@pytest.mark.parametrize("last_day", [31, 60])
def test_inclusive_periods_are_refused_with_a_remedy_that_works(last_day):
    rows = inclusive(last_day)
    with pytest.raises(cm.InputError, match=r"(?i)subtract 1 from"):
        gather(rows, [], subject="id", **ROLES)
    sample = gather(rows.eval("start = start - 1"), [], subject="id", **ROLES)
    assert sample.history is None and sample.outcome.entry is None


def test_real_gaps_of_one_can_be_trusted():
    assert len(gather(inclusive(60), [], subject="id", trust="start", **ROLES)) == 10


def test_an_event_with_no_time_at_risk_has_a_remedy():
    rows = pd.DataFrame({"id": 1, "start": [0, 5], "stop": 5, "e": [0, 1]})
    with pytest.raises(cm.InputError, match=r"row 1: 5 .*on the subject's row before"):
        gather(rows, [], subject="id", **ROLES)


@pytest.mark.parametrize("roles", [{}, {"subject": "id"}])
def test_it_is_said_when_nearly_all_enter_late(roles):
    start = np.arange(800) // 10
    rows = pd.DataFrame({"id": range(800), "start": start, "stop": start + 2.5, "e": start % 2})
    with pytest.warns(cm.CuremixWarning, match="790 of 800 subjects enter late.*study's clock"):
        gather(rows, [], **ROLES, **roles)
    with warnings.catch_warnings(action="error"):
        gather(rows, [], **ROLES, **roles, trust="start")
        gather(rows[:20], [], **ROLES, **roles)
