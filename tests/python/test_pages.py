"""Every command's page in headless Chromium, with names that would run if they were not text."""

import json
import re
import shlex
import shutil

import onnx
import pytest
from placing import QUICK, cpus

import ridgeline

pytestmark = pytest.mark.filterwarnings("ignore::ridgeline.AnalysisWarning")
HOSTILE = "<img src=x onerror=console.error(1)>"

COLLISIONS = """svgs => svgs.flatMap(svg => [...svg.querySelectorAll("text")].flatMap((a, i, all) =>
  all.slice(i + 1).filter(other => {
    const [p, q] = [a.getBBox(), other.getBBox()];
    return p.x + 1 < q.x + q.width && q.x + 1 < p.x + p.width &&
      p.y + 3 < q.y + q.height && q.y + 3 < p.y + p.height;
  }).map(other => [a.textContent, other.textContent])))"""


@pytest.fixture
def probe(visit, tmp_path):
    """Opens a page at a phone's width, where it must fit and its charts be legible and save."""

    def probe(text, charts):
        (tmp_path / "page.html").write_text(text)
        page = visit((tmp_path / "page.html").as_uri())
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.locator("svg").evaluate_all(COLLISIONS) == []
        assert page.locator("figure").count() == charts
        with page.expect_download() as saved:
            page.get_by_text("Save as SVG").last.click()
        assert saved.value.path().read_text().startswith("<svg xmlns")
        return page

    return probe


def table_after(page, title):
    """The rows of the table under a heading, as dicts by column."""
    table = page.locator(f"//h2[.='{title}']/following::table[1]")
    columns = table.locator("th").all_text_contents()
    rows = table.locator("tbody tr").all()
    return [dict(zip(columns, r.locator("td").all_text_contents(), strict=True)) for r in rows]


def picked_commands(page):
    """What each point of the chart shows when it is picked, as a command's words."""
    for point in page.locator("[data-command]").all():
        point.press("Enter")
        yield point.text_content(), shlex.split(page.locator("pre.command").text_content())[1:]


@pytest.mark.parametrize(
    ("words", "charts"),
    [
        ("analyze llama-3.1-8b.json --device h100 --input-tokens 2k", 3),
        ("analyze mixtral-8x7b.json --device h100,b200 --sweep-batch 1,16,256", 1),
        ("inspect llama-4-maverick.json --images 1 --input-tokens 1k", 1),
        ("size qwen3-32b.json --device h100 --prompt-tokens 1k --output-tokens 99", 1),
    ],
)
def test_the_page_of_a_config(probe, command, examples, tmp_path, words, charts):
    name, file, *options = words.split()
    model = shutil.copy(examples / file, tmp_path / f"{HOSTILE}.json")
    probe(command(name, model, *options, "--format=html").stdout, charts)


def test_bars_are_named_for_what_differs_between_them(command, examples):
    page = command("analyze", examples / "llama-3.1-8b.json", "--device=h200,l4", "--format=html")
    assert re.findall(r"<text[^>]*>([^<]*)<", page.stdout)[::2] == ["h200-sxm", "l4"]


def test_points_past_the_limit_on_the_first_token_are_hollow(command, examples):
    traffic = ["--prompt-tokens=4k", "--output-tokens=99", "--max-ttft-ms=300", "--format=html"]
    page = command("size", examples / "llama-3.1-8b.json", "--device=h100", *traffic).stdout
    points = re.findall(r"<circle([^>]*)><title>[^<]*TTFT ([\d.]+) (m?s)", page)
    verdicts = {("stroke" in c, unit == "s" or float(time) > 300) for c, time, unit in points}
    assert verdicts == {(False, False), (True, True)}


def test_the_page_of_a_plan_sorts_by_value(probe, examples):
    costs = json.loads((examples / "costs.json").read_text().replace("dla", HOSTILE))
    page = probe(ridgeline.plan(costs=costs, energy_ratio=0.85).render("html"), 2)
    page.get_by_role("columnheader", name="Time").first.click()
    times = [cell for cell in page.locator("td.n").all_text_contents() if cell.endswith("s")]
    assert times[:6] == ["3.00 ms", "2.50 ms", "1.00 ms", "300 us", "200 us", "7.00 ms"]


def test_the_page_of_a_run(probe, cnn, tmp_path):
    onnx.save(onnx.load(cnn), model := tmp_path / f"{HOSTILE}.onnx")
    plan = ridgeline.plan(model, platform="host", pin={"0-1": "cpu-int8", "2-": "cpu"})
    built = ridgeline.build(plan, tmp_path / "out", synthetic_calibration=True)
    result = ridgeline.run(built, iterations=2)
    probe(result.render("html"), 1)


def test_a_sizing_page_has_what_it_takes_to_decide(probe, command, examples):
    words = ["size", examples / "qwen3-32b.json", "--device=h100,a100-sxm-80gb"]
    words += ["--price-per-hour=2.5,1.4", "--prompt-tokens=1k..3k", "--output-tokens=256"]
    words += ["--requests-per-second=10", "--max-p99-tpot-ms=50", "--max-p99-ttft-ms=1500"]
    sized = json.loads(command(*words, "--format=json").stdout)
    page = probe(command(*words, "--format=html").stdout, 1)
    question = page.locator("table").first.inner_text()
    for part in ("10 requests a second", "1,024 to 3,072", "within 50.0 ms", "at 1.4 an hour"):
        assert part in question

    hourly = [candidate["cost_per_hour"] for candidate in sized["candidates"]]
    low, high = (sized["confidence"][end]["cost_per_hour"] for end in ("cheaper", "dearer"))
    assert low < hourly[0] < high
    figures = {row["Figure"]: row for row in table_after(page, "The pick")}
    assert figures["Cost of an hour"]["Range"] == f"{low:.2f} to {high:.2f}"
    assert figures["Cost of a month (730 hours)"]["Expected"] == f"{730 * hourly[0]:,.0f}"
    reasons = [row["Why it lost"] for row in table_after(page, "The pick and the runners-up")]
    assert reasons[0] == "the pick"
    assert reasons[-1] == f"it costs {hourly[-1] / hourly[0] - 1:.0%} more"
    assert page.locator("th[aria-sort=ascending]").text_content() == "An hour"
    assert page.locator("circle").count() == len(hourly)


def test_a_point_of_a_sizing_gives_its_command(probe, command, examples):
    words = ["size", examples / "mixtral-8x7b.json", "--device=h100,b200", "--price-per-hour=2,5"]
    words += ["--prompt-tokens=1k", "--output-tokens=99", "--max-tpot-ms=30", "--format=html"]
    picked = list(picked_commands(probe(command(*words).stdout, 1)))
    assert len(picked) > 10
    for title, line in picked:
        shown = command(*line).stdout
        assert f"(mean TPOT): {title.partition('TPOT ')[2]} " in shown


@pytest.mark.parametrize(
    "options", [["--platform=agx-orin"], ["--platform=agx-orin", "--precision=gpu:fp32"], []]
)
def test_a_point_of_a_plan_gives_its_command(options, probe, command, examples, tmp_path):
    """The second is planned with TF32 and the third with noise, unless a limit says otherwise."""
    costs = json.loads((examples / "costs.json").read_text()) | {"noise": 0.3}
    (tmp_path / "my costs.json").write_text(json.dumps(costs))
    model = [examples / "../tests/trace/tiny_llama.trace.json"]
    words = ["plan", *(model + options if options else ["--costs", tmp_path / "my costs.json"])]
    frontier = json.loads(command(*words, "--frontier", "--format=json").stdout)["frontier"]
    picked = list(picked_commands(probe(command(*words, "--format=html").stdout, 2)))
    assert len(picked) == len(frontier) > 0
    for point, (_, line) in zip(frontier, picked, strict=True):
        made = json.loads(command(*line, "--format=json").stdout)
        assert [made[key] for key in point] == pytest.approx(list(point.values()))


def test_measured_times_stand_on_the_roofline(probe, cnn):
    profile = ridgeline.profile(cnn, platform=cpus(), **QUICK).to_dict()
    slower = json.loads(json.dumps(profile).replace(profile["layers"][0]["name"], HOSTILE))
    page = probe(ridgeline.compare(profile, slower, device="a").render("html"), 2)
    titles = page.locator("circle").all_text_contents()
    # 16 x 16 positions and 16 channels, each of 3 x 3 x 3 multiply-adds and one comparison.
    assert profile["layers"][0]["counted_flops"] == 16 * 16 * 16 * (2 * 27 + 1)
    assert any(title.startswith(f"{HOSTILE}: 225 kFLOP in ") for title in titles)
    assert page.locator("polyline").count() == 1


def test_the_roofs_of_the_host_are_measured(cnn, own_cache):
    profile = ridgeline.profile(cnn, platform="host", **QUICK)
    roofs = profile.to_dict()["device_info"]["cpu"]
    assert roofs["roof_tflops"] > 0
    assert roofs["roof_gb_per_s"] > 0
    assert "roof of cpu in fp32" in profile.render("html")
    older = profile.to_dict()
    del older["device_info"]["cpu"]["roof_tflops"]
    assert "No roof is known for cpu" in ridgeline.compare(older, older).render("html")
