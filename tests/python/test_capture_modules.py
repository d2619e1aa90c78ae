"""Module calls, hooks, FX graphs, and what a capture leaves behind."""

import contextlib
from dataclasses import dataclass

import pytest
import torch
from torch import nn

import ridgeline


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(4, 8)
        self.down = nn.Linear(8, 4)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.block(x))


X = torch.ones(3, 4)


@pytest.fixture
def hook():
    with contextlib.ExitStack() as registered:

        def register(module_type, function):
            ridgeline.register_hook(module_type, function)
            registered.callback(ridgeline.unregister_hook, module_type, function)

        yield register


@pytest.fixture(scope="module")
def exported():
    return torch.export.export(Net(), (X,))


@pytest.mark.parametrize("form", ["module", "symbolic", "exported", "unlifted", "file"])
def test_every_form_gives_the_same_hierarchy(form, exported, tmp_path):
    if form == "file":
        torch.export.save(exported, tmp_path / "net.pt2")
    arguments = {
        "module": lambda: (Net(), X),
        "symbolic": lambda: (torch.fx.symbolic_trace(Net()), X),
        "exported": lambda: (exported,),
        "unlifted": lambda: (exported.module(), X),
        "file": lambda: (tmp_path / "net.pt2",),
    }[form]()
    calls = ridgeline.capture(*arguments).trace["modules"]
    assert [tuple(map(call.get, ("path", "type", "begin", "end"))) for call in calls] == [
        ("", "Net", 0, 5),
        ("block", "Block", 0, 4),
        ("block.up", "Linear", 0, 1),
        ("block.down", "Linear", 2, 3),
        ("head", "Linear", 4, 5),
    ]
    assert (calls[2]["inputs"], calls[2]["outputs"]) == ([[3, 4]], [[3, 8]])
    analysis = ridgeline.analyze(*arguments)
    assert (analysis.model.parameters, analysis.totals.linear_flops) == (86, 2 * 3 * 72)


def test_an_exported_branch_follows_real_data():
    class Branch(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    capture = ridgeline.capture(torch.export.export(Branch(), (X,)), -X)
    assert (capture.route, capture.trace["ops"][-1]["op"]) == ("real", "aten.cos")


def test_a_bad_export_file_is_refused(tmp_path):
    (tmp_path / "bad.pt2").write_text("nonsense")
    with pytest.raises(ridgeline.Error, match="is not a program that PyTorch"):
        ridgeline.analyze(tmp_path / "bad.pt2")


def test_what_hooks_return_is_noted_and_what_they_run_is_not(hook):
    def doubled(module, args, result):
        return (result * 2).shape

    hook(nn.Linear, lambda module, args, result: {"fan_in": module.in_features})
    hook("Block", doubled)
    trace = ridgeline.capture(Net(), X).trace
    assert [call.get("notes") for call in trace["modules"]] == [
        None,
        {"doubled": [3, 4]},
        {"fan_in": 4},
        {"fan_in": 8},
        {"fan_in": 4},
    ]
    assert len(trace["ops"]) == 5


def test_inspect_gives_each_call_its_context(hook):
    hook(nn.Linear, lambda module, args, result: {"fan_in": module.in_features})
    assert ridgeline.inspect(Net(), X).to_dict()["context"][2] == {
        "path": "block.up",
        "type": "Linear",
        "input_shapes": [[3, 4]],
        "output_shapes": [[3, 8]],
        "phase": "forward",
        "role": "projection",
        "notes": {"fan_in": 4},
    }


def test_a_hook_that_reads_values_gets_real_ones(hook):
    hook(Block, lambda module, args, result: {"sum": args[0].sum().item()})
    capture = ridgeline.capture(Net(), X)
    assert (capture.route, capture.trace["modules"][1]["notes"]) == ("real", {"sum": 12})


def test_a_hook_ends_when_it_is_unregistered():
    ridgeline.register_hook(Net, max)
    with pytest.raises(ridgeline.Error, match="cannot capture Net"):
        ridgeline.capture(Net(), X)
    ridgeline.unregister_hook(Net, max)
    assert "notes" not in ridgeline.capture(Net(), X).trace["modules"][0]
    with pytest.raises(ridgeline.Error, match="is not registered"):
        ridgeline.unregister_hook(Net, max)


@dataclass(slots=True)
class Memory:
    rows: list
    last: torch.Tensor


class Untidy(nn.Module):
    """Changes all that it can reach."""

    def __init__(self, ending):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)
        self.register_buffer("steps", torch.zeros(1))
        self.ending = ending

    def forward(self, x, memory):
        self.steps += 1
        self.norm.train()
        self.seen = self.norm(x.mul_(2)) + torch.rand(4)
        self.norm.weight[0] = 7
        memory.rows.append(x.unsqueeze_(0))
        memory.last = memory.last.zero_() + 1
        if self.ending != "fake" and x.sum() > 0 and self.ending == "raise":
            raise KeyError("untidy")
        return x


@pytest.mark.parametrize("ending", ["fake", "real", "raise"])
def test_the_model_and_its_inputs_are_left_as_they_were(ending):
    model, x, last = Untidy(ending), torch.ones(3, 4), torch.ones(2)
    model.norm.eval()
    memory = Memory([], last)
    parameters = list(model.parameters())
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    random_state = torch.get_rng_state()
    if ending == "raise":
        with pytest.raises(ridgeline.Error, match="untidy") as caught:
            ridgeline.capture(model, x, memory=memory)
        assert isinstance(caught.value.__cause__, KeyError)
    else:
        assert ridgeline.capture(model, x, memory=memory).route == ending
    torch.testing.assert_close(dict(model.state_dict()), state)
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert (model.training, model.norm.training, hasattr(model, "seen")) == (True, False, False)
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in model.modules())
    assert (x.tolist(), memory.rows, last.tolist()) == (X.tolist(), [], [1, 1])
    assert memory.last is last
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.backends.mha.get_fastpath_enabled()
