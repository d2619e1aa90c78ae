"""Two plans or two profiles. The expected figures are sums over examples/costs.json."""

import copy
import json

import pytest

import ridgeline

pytestmark = pytest.mark.filterwarnings("ignore::ridgeline.AnalysisWarning")


@pytest.fixture
def costs(examples):
    return json.loads((examples / "costs.json").read_text())


def test_the_changes_of_two_plans_add_up(costs):
    before = ridgeline.plan(costs=costs)
    after = ridgeline.plan(costs=costs, pin={"block1": "dla"})
    found = ridgeline.compare(before, after)
    assert [layer.change_ms for layer in found.layers] == [0, 3 - 2, 0, 0]
    assert (found.layers[1].before.device, found.layers[1].after.device) == ("gpu", "dla")
    # Two hand-overs, of 1 MiB and of half of one.
    assert found.after.transfer_ms == pytest.approx(0.1 + 0.2 + 0.1 + 0.1)
    assert found.after.time_ms - found.before.time_ms == pytest.approx(1 + 0.5)
    assert "1 of 4 layers" in str(found)
    assert found.to_pandas()["after_time_ms"].tolist() == [1, 3, 2, 0.5]


def test_layers_are_matched_by_name_and_keep_their_order(costs):
    other = copy.deepcopy(costs)
    other["layers"][1]["name"] = "fused"
    other["layers"][2]["time_ms"]["gpu"] = 5
    found = ridgeline.compare(costs, other)
    changes = [(layer.name, layer.change_ms) for layer in found.layers]
    assert changes == [("stem", 0), ("fused", 2), ("block1", -2), ("block2", 3), ("head", 0)]
    assert any("not of the same layers" in warning for warning in found.warnings)
    assert "gpu is compared; --device chooses among gpu, dla" in found.warnings


def test_two_devices_of_one_profile(costs):
    found = ridgeline.compare(costs, costs, device=["gpu", "dla"])
    assert (found.before.time_ms, found.after.time_ms) == (5.5, 10)
    assert found.layers[3].after is None


def test_what_cannot_be_compared_is_refused(costs, examples):
    plan = ridgeline.plan(costs=costs)
    for pair, options, cause in [
        ((plan, costs), {}, "the first is a plan, and the second a profile"),
        ((plan, plan), {"device": "gpu"}, "is for profiles"),
        ((costs, costs), {"device": "npu"}, "npu"),
        ((costs, examples / "llama-3.1-8b.json"), {}, "neither a plan nor a profile"),
    ]:
        with pytest.raises(ridgeline.Error, match=cause):
            ridgeline.compare(*pair, **options)
