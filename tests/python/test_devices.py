import json

import pytest

import ridgeline


def test_the_catalogue_is_the_commands(command):
    listed = json.loads(command("devices", "--format", "json").stdout)["devices"]
    assert [device.to_dict() for device in ridgeline.devices()] == listed


def test_a_device_by_name():
    h100 = ridgeline.device("H100")
    assert h100.memory_bytes == 81559 * 2**20
    assert h100.peak_tflops["bf16"] == 989
    assert h100.link.bandwidth_gb_per_s == 450
    assert ridgeline.device("m4-max").link is None


def test_a_device_as_an_object_a_dict_or_a_file(tiny, tmp_path):
    h100 = ridgeline.device("h100")
    halved = {**h100.to_dict(), "memory_gb_per_s": h100.memory_gb_per_s / 2}
    file = tmp_path / "halved.json"
    file.write_text(json.dumps(halved))
    floor_ms = ridgeline.analyze(tiny, device=h100).totals.floor_ms
    for device in [halved, file]:
        assert ridgeline.analyze(tiny, device=device).totals.floor_ms == pytest.approx(2 * floor_ms)


def test_a_bad_dict_names_the_field():
    with pytest.raises(ValueError, match="did you mean 'tdp_w'"):
        ridgeline.device({"tdp": 1})
