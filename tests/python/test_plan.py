import inspect
import json
import re

import pytest
import torch

import ridgeline
from ridgeline._commands import StepOptions

pytestmark = pytest.mark.filterwarnings("ignore::ridgeline.AnalysisWarning")


def test_a_plan_is_what_the_command_prints(examples, command, tmp_path):
    costs = examples / "costs.json"
    plan = ridgeline.plan(costs=json.loads(costs.read_text()), energy_target=140)
    printed = command("plan", "--costs", costs, "--energy-target", 140, "--format", "json").stdout
    assert plan.to_dict() == json.loads(printed)
    assert plan.placement["f1"].device == "dla"
    assert plan.fragments[1].nodes == ["block1"]
    plan.save(tmp_path / "plan.json")
    assert (tmp_path / "plan.json").read_text() == printed


def test_a_pytorch_module_is_placed():
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Conv2d(8, 8, 3), torch.nn.GELU()
    )
    plan = ridgeline.plan(model, torch.zeros(1, 3, 32, 32), platform="agx-orin", pin={0: "dla"})
    assert plan.assignment == ["dla", "gpu"]
    assert [transfer.bytes for transfer in plan.transfers] == [8 * 30 * 30 * 4]


def test_takes_every_option_of_the_command(command):
    flags = set(re.findall(r"^\s+--([a-z-]+)", command("plan", "--help").stdout, re.MULTILINE))
    renamed = {"as": "as_family", "shape": "shapes", "dim": "dims"}
    expected = {renamed.get(flag, flag.replace("-", "_")) for flag in flags}
    ours = {*inspect.signature(ridgeline.plan).parameters, *StepOptions.__annotations__}
    assert expected - ours == {"format", "log_level", "version"}


@pytest.mark.parametrize(
    "options",
    [
        {"energy_target": 0},
        {"energy_target": float("nan")},
        {"energy_target": True},
        {"energy_target": 1, "energy_ratio": 1},
        {"max_transitions": 1.5},
        {"pin": {"stem": "tpu"}},
        {"batch_size": 2},
    ],
)
def test_bad_arguments_are_value_errors(examples, options):
    with pytest.raises(ValueError, match="help: "):
        ridgeline.plan(costs=examples / "costs.json", **options)
