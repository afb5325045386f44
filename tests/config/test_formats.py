"""What version 1 of each format stored must open whole in every later Pitstop. Never edit those samples."""

import json
from pathlib import Path

import pytest

from pitstop.core import marks
from pitstop.core.casebook import Casebook
from pitstop.core.claims import Ledger
from pitstop.core.outcomes import History
from pitstop.core.rollouts import UpgradeBook
from pitstop.reporting.audit import AuditRecord

MODELS = {
    "ledger": Ledger,
    "history": History,
    "faults": Casebook,
    "upgrades": UpgradeBook,
    "audit": AuditRecord,
}
MODELS |= {each.KEY: each for each in marks.Mark.__subclasses__()}
SAMPLES = [json.loads(line) for line in Path(__file__).with_name("formats-v1.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", MODELS)
def test_it_opens_and_loses_nothing(name):
    stored = [each["stored"] for each in SAMPLES if each["format"] == name]
    assert stored
    for sample in stored:
        assert MODELS[name].model_validate(sample).model_dump(mode="json", exclude_unset=True) == sample
