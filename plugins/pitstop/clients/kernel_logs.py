"""One node's kernel log as people save it: plain, as Compute Engine's reply, or as a Logging export."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from string import digits
from typing import Any

import ijson
import yaml

from pitstop.clients import json_stream
from pitstop.config.textfile import CHUNK_BYTES, stream_text
from pitstop.model.errors import InputError
from pitstop.model.text import parse_time, unescaped
from pitstop.rules.faults import xid

MAX_BYTES = 256 * 1024**2
_NOT_TEXT = re.compile(r"[\x01-\x08\x0e-\x1a\x1c-\x1f\ufffd]")
_KERNEL = re.compile(r"\[\s*\d+\.\d+\]|\[\w{3} \w{3} [ \d]\d |kernel|NVRM|nvidia|Linux version")
_OVERLAP = 1000  # characters that two pieces of a very long line share, so that no message falls between them
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError, yaml.YAMLError, csv.Error)


class KernelLog:
    """It is streamed, so what kind of text it is shows only once `lines` has been read."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._sample = ""  # its start
        self.is_kernels = False

    @property
    def is_binary(self) -> bool:
        return len(_NOT_TEXT.findall(self._sample)) > len(self._sample) / 10

    @property
    def is_empty(self) -> bool:
        return not self._sample.strip()

    def lines(self) -> Iterator[str]:
        """Oldest first, without most of those that can bear on no verdict."""
        # A serial console leaves stray bytes in a log, and they are no reason to refuse it.
        chunks = stream_text(self._path, MAX_BYTES, errors="replace")
        head = next(chunks, "")
        whole = chain([head], chunks)
        try:
            records = _records(head.lstrip(), whole)
            yield from self._of_text(whole) if records is None else self._of_export(records)
        except _DAMAGE as error:
            raise InputError(
                f"{self._path}: is an export of a log, but cut short or damaged: {error}"
            ) from None

    def _of_text(self, chunks: Iterable[str]) -> Iterator[str]:
        for block in _whole_lines(chunks):
            self._sample += block[: CHUNK_BYTES - len(self._sample)]
            self.is_kernels = self.is_kernels or _KERNEL.search(block) is not None
            if xid.may_matter(block):
                yield from block.splitlines()

    def _of_export(self, records: Iterator[Any]) -> Iterator[str]:
        if (first := next(records, None)) is None:
            return
        if "contents" in first:
            yield from self._of_text(each["contents"] for each in chain([first], records))
            return
        kept: list[tuple[datetime, list[str]]] = []  # only these have to be sorted
        vms, began, ended = set(), None, None
        for entry in (each for each in chain([first], records) if each.get("textPayload")):
            labels = entry.get("resource", {}).get("labels", {})
            vms.add(entry.get("resource.labels.instance_id") or labels.get("instance_id"))
            ended = parse_time(entry["timestamp"])
            began = began or ended
            if lines := list(self._of_text([unescaped(entry["textPayload"])])):
                kept.append((ended, lines))
        if len(vms) > 1:
            raise InputError(f"{self._path}: holds the lines of {len(vms)} VMs; export one node's")
        if began and ended and began > ended:  # an export is usually newest first
            kept.reverse()
        for _, lines in sorted(kept, key=lambda pair: pair[0]):
            yield from lines


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """In blocks. A line that is longer than a chunk comes in pieces."""
    rest = ""
    for chunk in chunks:
        text = rest + chunk
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        block, rest = text[:end], text[end:]
        if len(rest) > CHUNK_BYTES:
            block, rest = text.rstrip(digits), rest[-_OVERLAP:]  # half of an Xid's code would be another code
        yield block
    yield rest


def _records(head: str, chunks: Iterable[str]) -> Iterator[Any] | None:
    """None for plain text."""
    if re.match(r'(\[\s*)?\{\s*"', head) and re.search(
        r'"(contents|textPayload|insertId|logName)"\s*:', head
    ):
        is_reply = re.match(r'\{\s*"(entries|nextPageToken)"', head)
        prefix = "item" if head.startswith("[") else "entries.item" if is_reply else ""
        return json_stream.values(chunks, prefix, several=True)
    if re.match(r"(---\s*)?(contents|insertId|labels|logName):", head):
        return filter(None, yaml.load_all(ijson.from_iter(map(str.encode, chunks)), yaml.BaseLoader))
    if "textPayload" in re.split(r'[",\r]+', head.partition("\n")[0]):
        return csv.DictReader(
            line for block in _whole_lines(chunks) for line in io.StringIO(block, newline="")
        )
    return None
