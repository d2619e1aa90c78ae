import logging

import pytest

from ridgeline.research import axonn


@pytest.mark.parametrize("solver", ["exact", "z3"])
def test_solve(examples, solver):
    plan = axonn.solve(costs=examples / "costs.json", solver=solver)
    assert plan.assignment == ["dla", "dla", "dla", "gpu"]
    assert (plan.solver, plan.optimal) == (solver, True)


def test_no_plan_is_none_with_the_reason_logged(examples, caplog):
    with caplog.at_level(logging.WARNING, "ridgeline"):
        assert axonn.solve(costs=examples / "costs.json", energy_ratio=0.1) is None
    assert "least energy that would do is 113.5" in caplog.text


@pytest.mark.parametrize(
    "options",
    [{"energy_ratio": -1}, {"max_transitions": -1}, {"solver": "cplex"}, {"energy_ration": 1}],
)
def test_bad_arguments_are_value_errors(examples, options):
    with pytest.raises(ValueError, match="help: "):
        axonn.solve(costs=examples / "costs.json", **options)
