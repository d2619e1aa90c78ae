"""The graph on the page of `inspect`, driven in Chromium."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import ridgeline

pytestmark = pytest.mark.filterwarnings("ignore::ridgeline.AnalysisWarning")
HOSTILE = "</script><!--<img src=x onerror=console.error(1)>"


@pytest.fixture
def show(visit, tmp_path):
    def show(model, **options):
        ridgeline.inspect(model, **options).save(tmp_path / "graph.html")
        return visit((tmp_path / "graph.html").as_uri())

    return show


def saved(folder, nodes, weights=()):
    shape = [1, 4, 8, 8]
    graph = helper.make_graph(
        nodes,
        "g",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.ones((4, 4, 1, 1), np.float32), name) for name in weights],
    )
    onnx.save(helper.make_model(graph), folder / "model.onnx")
    return folder / "model.onnx"


def find(page, name):
    """Searches for a node, and gives the facts that then show."""
    page.get_by_role("searchbox").fill(name)
    page.get_by_role("searchbox").press("Enter")
    facts = [page.locator(tag).all_text_contents() for tag in ("dt", "dd")]
    return dict(reversed(list(zip(*facts, strict=True))))


def box(page, name):
    return page.locator(".box").filter(has=page.locator("title", has_text=name))


def test_four_branches_stand_side_by_side_and_names_stay_text(show, tmp_path):
    names = ["left", "middle", "right", HOSTILE]
    nodes = [helper.make_node("Conv", ["x", f"w{name}"], [name], name) for name in names]
    nodes.append(helper.make_node("Concat", [*names, "x"], ["y"], "join", axis=1))
    page = show(saved(tmp_path, nodes, [f"w{name}" for name in names]))
    places = [box(page, name).bounding_box() for name in names]
    assert len({round(place["y"]) for place in places}) == 1
    assert len({round(place["x"]) for place in places}) == 4
    assert page.locator(".edge").count() == 4 + 4 + 1 + 1  # Out, in, the skip and the output.
    facts = find(page, HOSTILE)
    assert facts["Node"] == HOSTILE
    assert facts["FLOPs"] == f"{2 * 4 * 4 * 8 * 8:,}"
    assert facts["Weight"] == f"fp32 [4, 4, 1, 1] w{HOSTILE}"


def test_a_node_has_the_figures_of_analyze(show, command, examples):
    model, options = examples / "llama-3.1-8b.json", {"device": "h100", "input_tokens": 512}
    page = show(model, **options)
    rows = ridgeline.analyze(model, **options).layers
    row = next(row for row in rows if row.name == "Ffn - Down_Proj")
    facts = find(page, "layers.17. down_proj")
    assert (facts["FLOPs"], facts["Bound by"]) == (f"{row.flops:,}", row.bound)
    assert facts["Time"] == f"{1e3 * row.time_ms:.3g} us"
    assert "copy 18 of 32" in page.locator("aside").text_content()

    folded = page.locator(".box").count()
    assert folded == len(rows) + 2  # With the input and the output.
    page.get_by_text("32: unfold").click()
    assert page.locator(".box").count() > 10 * folded


def test_only_what_enters_every_copy_is_dashed(show, tmp_path):
    nodes, last = [helper.make_node("Relu", ["x"], ["first"])], "first"
    for i in range(3):
        nodes.append(helper.make_node("Conv", [last, f"w{i}"], [f"c{i}"]))
        nodes.append(helper.make_node("Add", [f"c{i}", "x"], [last := f"s{i}"]))
    page = show(saved(tmp_path, nodes, ["w0", "w1", "w2"]))
    assert page.get_by_text("3: unfold").count() == 1
    assert (page.locator(".edge").count(), page.locator(".edge.every").count()) == (5, 1)


def test_a_row_leads_to_its_nodes(show, examples):
    page = show(examples / "mixtral-8x7b.json")
    page.get_by_role("cell", name="Attention", exact=True).click()
    assert page.locator("aside h3").text_content() == "32 found"
    assert page.locator(".box.lit text").first.text_content() == "Attn - SDPA"


def test_colours_follow_the_plan(show, cnn):
    plan = ridgeline.plan(cnn, platform="agx-orin", pin={"0-1": "dla", "2-": "gpu"})
    page = show(cnn, plan=plan)

    def colours(key):
        page.get_by_label("Colour by").select_option(key)
        return page.locator(".box rect").evaluate_all("all => all.map(r => r.getAttribute('fill'))")

    # The input; two convolutions with their ReLUs; four more nodes; the output.
    ends, dla, gpu = "#888", "#0072b2", "#e69f00"
    assert colours("device") == [ends, *[dla] * 4, *[gpu] * 4, ends]
    assert page.locator(".legend").text_content() == "dlagpu"
    assert len(set(colours("precision"))) == 3
    assert len(set(colours("time"))) > 3
    assert page.locator("option[value=bound]").is_disabled()


def test_a_plan_of_another_model_is_refused(cnn, examples):
    plan = ridgeline.plan(costs=json.loads((examples / "costs.json").read_text()))
    with pytest.raises(ridgeline.Error, match="the plan is not one of this step of cnn"):
        ridgeline.inspect(cnn, plan=plan)
    with pytest.raises(ridgeline.Error, match=r"it is for image of \[4, 3, 16, 16\]"):
        ridgeline.inspect(cnn, plan=ridgeline.plan(cnn, platform="agx-orin", batch_size=4))
    llama = examples / "llama-3.1-8b.json"
    plan = ridgeline.plan(llama, platform="agx-orin", cached_tokens=999)
    assert ridgeline.inspect(llama, plan=plan, cached_tokens=999).phase == "decode"
    with pytest.raises(ridgeline.Error, match="it is for a step of"):
        ridgeline.inspect(llama, plan=plan)


def test_any_of_5000_unlike_nodes_can_be_found(show, tmp_path):
    random = np.random.default_rng(0)
    nodes, names = [], ["x"]
    for i in range(5000):
        other = names[max(i - random.integers(1, 300), 0)]
        op = random.choice(["Add", "Sub", "Max", "Min"])
        nodes.append(helper.make_node(op, [names[-1], other], [f"t{i}"], f"node{i}"))
        names.append(f"t{i}")
    page = show(saved(tmp_path, nodes))
    assert page.locator(".box").count() < 300
    assert find(page, "node432")["Node"] == "node432"
    assert page.locator(".box.lit title").text_content() == "node432"
    page.get_by_text("nodes: open").last.click()
    assert int(page.locator("aside dd").last.text_content().removeprefix("node")) > 4000
