"""A Cox model for each cause, against R's survival."""

import json

import pandas as pd
import pytest

import curemix as cm


def test_the_causes_of_mgus_meet_coxph(shared):
    cases = json.loads((shared / "reference_extended.json").read_text())
    case = next(one for one in cases if one["id"] == "coxph_mgus_causes")
    suffixes, man = {"progression": "1:2", "death": "1:3"}, case["man_of_70"]
    plain = cm.CureModel(latency="age + sex", structure="none", ties="breslow")
    both = cm.CompetingEvents(dict.fromkeys(suffixes, plain))
    both.fit(pd.read_csv(shared / case["data"]), time="months", event="outcome")
    new = pd.DataFrame({"age": [70], "sex": ["M"]})
    shares = both.predict_cumulative_incidence(new, man["months"]).iloc[0]
    for event, suffix in suffixes.items():
        expected = [case["estimates"][f"{term}_{suffix}"] for term in ("age", "sexM")]
        estimates = both.models_[event].coefficients_["estimate"]
        assert estimates.tolist() == pytest.approx(expected, abs=1e-5)
        assert shares[event].tolist() == pytest.approx(man[event], abs=1e-3)
