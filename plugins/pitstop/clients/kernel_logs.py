"""One node's kernel log as people save it: plain, as Compute Engine's reply, or as a Logging export."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

import yaml

from pitstop.config.textfile import read_text
from pitstop.model.errors import InputError
from pitstop.model.text import parse_time, unescaped

MAX_BYTES = 256 * 1024**2
_NOT_TEXT = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f\ufffd]")
_KERNEL = re.compile(r"\[\s*\d+\.\d+\]|\[\w{3} \w{3} [ \d]\d |kernel|NVRM|nvidia|Linux version")
_SAMPLE = 65536  # characters


def load(path: Path) -> list[str]:
    """Its lines, oldest first."""
    # A serial console leaves stray bytes in a log, and they are no reason to refuse it.
    text = read_text(path, MAX_BYTES, errors="replace")
    try:
        records = _records(text)
        return _lines_of(path, records) if records else text.splitlines()
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
        yaml.YAMLError,
        csv.Error,
    ) as error:
        raise InputError(f"{path}: is an export of a log, but cut short or damaged: {error}") from None


def is_binary(lines: list[str]) -> bool:
    sample = "\n".join(lines[:1000])[:_SAMPLE]
    return len(_NOT_TEXT.findall(sample)) > len(sample) / 10


def is_kernels(lines: list[str]) -> bool:
    return any(map(_KERNEL.search, lines))


def _records(text: str) -> list[Any]:
    """Empty for plain text."""
    head = text[:_SAMPLE].lstrip()
    if re.match(r'(\[\s*)?\{\s*"', head) and re.search(r'"(contents|textPayload)"\s*:', text):
        documents: list[Any] = []
        decoder, at = json.JSONDecoder(), 0
        while found := re.compile(r"\S").search(text, at):  # one document, or one on each line
            document, at = decoder.raw_decode(text, found.start())
            documents += document if isinstance(document, list) else document.get("entries", [document])
        return documents
    if re.match(r"(---\s*)?(contents|insertId|labels|logName):", head):
        return list(filter(None, yaml.load_all(text, yaml.BaseLoader)))
    if "textPayload" in re.split(r'[",\r]+', head.partition("\n")[0]):
        return list(csv.DictReader(io.StringIO(text)))
    return []


def _lines_of(path: Path, records: list[Any]) -> list[str]:
    if all("contents" in each for each in records):
        return "".join(each["contents"] for each in records).splitlines()
    entries = [each for each in records if each.get("textPayload")]
    vms = {
        each.get("resource.labels.instance_id")
        or each.get("resource", {}).get("labels", {}).get("instance_id")
        for each in entries
    }
    if len(vms) > 1:
        raise InputError(f"{path}: holds the lines of {len(vms)} VMs; export one node's")
    times = [parse_time(each["timestamp"]) for each in entries]
    step = -1 if times and times[0] > times[-1] else 1  # an export is usually newest first
    ordered = sorted(zip(times[::step], entries[::step], strict=True), key=lambda pair: pair[0])
    return [line for _, each in ordered for line in unescaped(each["textPayload"]).splitlines()]
