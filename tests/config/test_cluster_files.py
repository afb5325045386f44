import re
from pathlib import Path

import pytest
from pydantic import BaseModel

from pitstop.config import files
from pitstop.config.settings import Settings
from pitstop.model.errors import InputError
from tests.rig.fleets import node

ROOT = Path(__file__).parents[2]
LEAST = """\
name: prod
project: my-project
location: us-central1
maintenance:
  timezone: America/Chicago
  windows:
    - {days: [mon, tue], start: "22:00", end: "06:00"}
"""


@pytest.fixture
def load(tmp_path):
    def loading(text):
        path = tmp_path / "prod.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return files.load(path).settings

    return loading


def test_the_defaults_are_safe(load):
    settings = load(LEAST)
    assert settings.read_only
    assert (str(settings.max_unavailable), settings.max_oversized_batch) == ("10%", 0)


@pytest.mark.parametrize(
    "saved",
    [
        LEAST.replace("\n", "\r\n").encode("utf-8-sig"),
        LEAST.encode("utf-16"),
        LEAST.replace('"', ""),  # YAML 1.1 would read 22:00 as 1320
        LEAST.replace("[mon, tue]", "[Monday, TUE]").replace('"06:00"', "6:00"),
        LEAST.replace(" ", "\N{NO-BREAK SPACE}"),
        f"---\n{LEAST}---\n",
        LEAST.replace("\n", "  # a note\n").rstrip(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(load, saved):
    assert load(saved).policy == load(LEAST).policy


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LEAST + "max_unavailble: 2", ":8: max_unavailble: unknown key; did you mean max_unavailable?"),
        (LEAST + "name: again", ":8: name is set twice; it is also on line 1"),
        (LEAST + "mode: yolo", ":8: mode: should be 'dry_run', 'approve' or 'auto', not 'yolo'"),
        (LEAST + "mode:", ":8: mode: has no value"),
        (LEAST + "max_unavailable: 0", ":8: max_unavailable: '0' should be a count of 1 or more"),
        (
            LEAST + "faults: {conditions: {Ready: reboot}}",
            ":8: faults.conditions: a condition counts as a fault",
        ),
        (LEAST + "faults: {can_wait: FanSlow}", "`can_wait` names FanSlow"),
        (LEAST + "faults: {standbys: {gpu: -1}}", ":8: faults.standbys.gpu"),
        (
            LEAST + "health_check: {checks: [{cron_job: a, min_bandwidth: 9}]}",
            "is for a check with `nodes: 2`",
        ),
        (LEAST + "max_unavailable: 101%", ":8: max_unavailable"),
        (LEAST + "  horizon: 3", ":8: maintenance.horizon: '3' is not a duration"),
        (LEAST + "  blackouts: [01/02/2027]", "'01/02/2027' is not a date"),
        (LEAST.replace("Chicago", "Chicgo"), ":5: maintenance.timezone: 'America/Chicgo' is not an IANA"),
        (LEAST.replace('"22:00"', '"25:00"'), ":7: maintenance.windows[0].start"),
        (LEAST.replace('"22:00"', '"06:00"'), "start and end are the same"),
        (LEAST.replace("project: my-project\n", ""), "project: is required"),
        (LEAST.replace("name: prod", "name: a__b"), ":1: name"),
        (LEAST.replace("  timezone", "\ttimezone"), ":5: is not valid YAML"),
        (LEAST + "---\nname: other", "starts a second document"),
        ("# nothing\n", "is empty"),
        (b"name: caf\xe9", ":1: is not UTF-8"),
        ("a: " + "[" * 10_000, "limit of 20 levels"),
        (
            "a: &a [1,1,1,1,1,1]\n"
            + "".join(f"{n}: &{n} [{f'*{p},' * 9}]\n" for p, n in zip("abcdefg", "bcdefgh", strict=True)),
            "20,000 values",
        ),
        ("#" * 200_000, "limit of 128 KiB"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_bad_file_is_refused_with_place_and_cause(load, text, message):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        load(text)
    assert "prod.yaml" in str(caught.value)


def test_selectors_choose_the_managed_nodes(load):
    policy = load(LEAST + "nodes:\n  include: {pool: [a, b]}\n  exclude: {frozen: true}").policy
    labels = [{"pool": "a"}, {"pool": "c"}, {"pool": "b", "frozen": "true"}]
    assert [policy.manages(node("n", labels=each)) for each in labels] == [True, False, False]
    assert not policy.manages(node("cpu", labels={"pool": "a"}, gpu_capacity=0))


def test_a_broken_file_or_a_clash_leaves_other_clusters_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("PITSTOP_CLUSTERS", str(tmp_path))
    for name in ("good.yml", "twin.yaml", "twin copy.YAML", "notes.txt", ".#good.yaml"):
        (tmp_path / name).write_text(LEAST.replace("prod", name[:4]))
    (tmp_path / "bad.yaml").write_text("name: [")
    found = files.load_folder(Path("unused"))
    assert list(found.clusters) == ["good"]
    assert len(found.errors) == 2


def keys_of(model, prefix=""):
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys_of(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_the_manual_lists_exactly_the_keys_that_there_are():
    rows = re.findall(r"^\| `([a-z_.]+)` \|", (ROOT / "docs/cluster-files.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(keys_of(Settings))
