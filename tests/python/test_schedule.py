"""schedule, and its builds on ONNX Runtime."""

import json
import threading
import time

import numpy as np
import onnx
import onnxruntime
import pytest
from placing import QUICK, cpus

import ridgeline

pytestmark = pytest.mark.filterwarnings("ignore::ridgeline.AnalysisWarning")
BOARD = cpus(a={"memory_pool": "ram"}, b={"memory_pool": "ram"})
IMAGE = np.random.default_rng(0).normal(size=(1, 3, 16, 16)).astype(np.float32)


def three_of(cnn, **options):
    """Two devices share them evenly only if one is cut."""
    return ridgeline.schedule([cnn] * 3, platform=BOARD, exclude="q", contention=0, **options)


@pytest.fixture(scope="module")
def built(cnn, tmp_path_factory):
    schedule = three_of(cnn)
    assert len(schedule.tasks) > 3
    return ridgeline.build(schedule, tmp_path_factory.mktemp("board") / "out")


def test_a_loaded_schedule_gives_what_the_whole_models_do(cnn, built):
    session = onnxruntime.InferenceSession(cnn)
    inputs = {"cnn": IMAGE, "cnn-2": {"image": 2 * IMAGE}, "cnn-3": (-IMAGE,)}
    with ridgeline.load(built) as board:
        outputs = board(inputs)
        alone = board.submit("cnn-3", -IMAGE).result()
        with pytest.raises(ridgeline.Error, match="no model 'other'"):
            board.submit("other", IMAGE)
    for name, scale in [("cnn", 1), ("cnn-2", 2), ("cnn-3", -1)]:
        expected = session.run(None, {"image": scale * IMAGE})[0]
        np.testing.assert_allclose(outputs[name]["scores"], expected, atol=1e-5)
    np.testing.assert_array_equal(alone["scores"], outputs["cnn-3"]["scores"])
    with pytest.raises(ridgeline.Error, match="closed"):
        board(inputs)


def test_processors_work_at_once_and_each_in_the_planned_order(built):
    both, started = threading.Barrier(2, timeout=20), {"a": [], "b": []}

    def watched(run, name, described):
        def watching(values):
            own = started[described["device"]]
            own.append({"model": name, "fragment_id": described["fragment_id"]})
            if len(own) == 1:
                both.wait()
            return run(values)

        return watching

    with ridgeline.load(built) as board:
        for name, model in board.models.items():
            for stage, described in zip(model._stages, model.manifest["stages"], strict=True):
                stage.run = watched(stage.run, name, described)
        board(dict.fromkeys(board.models, IMAGE))
    for tasks in started.values():
        assert tasks == [task for task in board.manifest["order"] if task in tasks]


def test_a_failure_is_that_frames_alone(built):
    with ridgeline.load(built) as board:
        board.models["cnn"]._stages[0].run = lambda values: 1 / 0
        results = board.start(dict.fromkeys(board.models, IMAGE))
        assert "division by zero" in str(results["cnn"].exception(20))
        assert results["cnn-2"].result(20)["scores"].shape == (1, 10)


def test_run_sets_each_models_latency_beside_the_prediction(cnn, built):
    result = ridgeline.run(built, verify=True, **QUICK)
    assert result.verified
    assert [model.predicted_ms for model in result.models] == [
        model.latency_ms for model in three_of(cnn).models
    ]
    assert all(model.frames == 2 and model.missed == 0 for model in result.models)


def test_frames_arrive_at_their_rates_and_late_ones_are_counted(cnn, tmp_path):
    asked = {"platform": BOARD, "exclude": "q", "fps": [5, 10], "max_latency_ms": 100}
    schedule = ridgeline.schedule([cnn, cnn], **asked).to_dict()
    schedule["models"][0]["max_latency_ms"] = 1e-6
    schedule["models"][1]["max_latency_ms"] = 1e6
    ridgeline.build(schedule, tmp_path / "out")
    start = time.monotonic()
    result = ridgeline.run(tmp_path / "out", **QUICK)
    assert time.monotonic() - start > 0.7
    assert [(model.frames, model.missed) for model in result.models] == [(4, 4), (8, 0)]


def test_builds_of_one_model_and_of_several_do_not_mix(cnn, built, tmp_path):
    plan = ridgeline.plan(cnn, platform=BOARD, exclude="q")
    with pytest.raises(ridgeline.Error, match="holds the build of a schedule"):
        ridgeline.build(plan, built.folder)
    ridgeline.build(plan, tmp_path / "one")
    with pytest.raises(ridgeline.Error, match="holds the build of one model"):
        ridgeline.build(three_of(cnn), tmp_path / "one")


def test_profile_measures_contention_and_its_tables_are_scheduled(cnn):
    board = cpus(a={"count": 2})
    costs = ridgeline.profile(cnn, platform=board, **QUICK)
    assert costs.contention["basis"] == "measured"
    schedule = ridgeline.schedule(costs=[costs, costs])
    assert [processor.device for processor in schedule.processors] == ["a", "a.1", "b", "q"]


def test_a_size_reaches_the_models_that_leave_it_open(cnn):
    def time_ms(**sizes):
        return ridgeline.schedule([cnn], platform=BOARD, **sizes).time_ms

    assert time_ms(dims={"batch": 4}) == time_ms(shapes={"image": (4, 3, 16, 16)}) > 3 * time_ms()
    with pytest.raises(ridgeline.Error, match="no ONNX model leaves open"):
        time_ms(dims={"length": 4})


def test_the_command_says_why_nothing_keeps_the_limits(cnn, command, tmp_path):
    words = ("schedule", cnn, cnn, "--platform=agx-orin", "--fps=30")
    refused = command(*words, "--power-cap=1")
    assert (refused.returncode, "the least that is possible" in refused.stdout) == (3, True)
    done = command(*words, "--format=json", "--save-perfetto", tmp_path / "trace.json")
    assert json.loads(done.stdout)["power_mode"] == "15W"
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert "one for each model" in command(*words[:-1], "--fps=1,2,3").stderr


def test_a_trace_replaces_no_input(cnn, tmp_path):
    board = tmp_path / "board.json"
    board.write_text(json.dumps(BOARD))
    with pytest.raises(ridgeline.Error, match="uses already"):
        ridgeline.schedule([cnn], platform=board, save_perfetto=board)
    assert json.loads(board.read_text()) == BOARD


def test_remedies_name_only_options_that_schedule_has(command, cnn, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        net (int64[1, tokens] input_ids) => (float[1, tokens, 2] y)
        <float[2, 2] table = {1, 2, 3, 4}> { y = Gather(table, input_ids) }""")
    onnx.save(model, text := tmp_path / "text.onnx")
    assert "--input-tokens" in command("plan", text, "--platform=agx-orin").stderr
    refusal = command("schedule", text, "--platform=agx-orin").stderr
    assert "--dim tokens=N" in refusal
    assert "--input-tokens" not in refusal
    assert "--batch-size" in command("plan", cnn, "--platform=agx-orin").stderr
    assert "set it with --shape" in command("schedule", cnn, "--platform=agx-orin").stderr
