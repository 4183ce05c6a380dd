"""A result of each released format, as that release wrote it, still opens whole."""

import json
from pathlib import Path

import pytest

import rackemu

STORED = sorted(Path(__file__).parent.glob("result-*.json"))


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_it_loads_with_every_value_and_can_be_reported(path, tmp_path):
    stored, result = json.loads(path.read_text()), rackemu.Result.load(path)
    assert {key: result.to_dict()[key] for key in stored} == stored
    rackemu.write_report(result, tmp_path / "report.html")
    assert "Link load over time" in (tmp_path / "report.html").read_text()
