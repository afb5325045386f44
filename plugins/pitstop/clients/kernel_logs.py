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

from pitstop.clients import log_order
from pitstop.config.textfile import CHUNK_BYTES, json_values, stream_text
from pitstop.model.errors import InputError
from pitstop.model.text import parse_time, unescaped
from pitstop.rules.faults import xid
from pitstop.state.faults import Action

MAX_BYTES = 256 * 1024**2
# What only a kernel's lines have. Searched one by one, these are many times quicker than as one pattern.
_SIGNS_OF_A_KERNEL = (
    log_order.UPTIME,
    log_order.DMESG_DATE,
    re.compile(r":\d\d\S{0,20} (?:\S{1,255} )?kernel: "),
    re.compile(r"\[ *\+\d+\.\d{6}\]"),  # dmesg -H
    re.compile(r":\d\d,\d{6}[+-]\d\d"),  # dmesg --time-format iso
    re.compile("NVRM: "),
    re.compile(r"Xid \("),
    re.compile(r"Linux version \d"),
    log_order.KMSG,
)
_HOST = re.compile(r"\d:\d\d\S{0,20} (?!localhost\b)([A-Za-z][\w-]*)[\w.-]* kernel: ")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_OVERLAP = 1000  # characters that two pieces of a very long line share, so that no message falls between them
_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError, yaml.YAMLError, csv.Error)


class KernelLog:
    """It is streamed, and only the few lines that bear on its verdict are kept."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._is_kernels = False
        self._nodes: set[str] = set()  # that its lines are from

    def lines(self) -> list[str]:
        """Oldest first. Raises InputError for a file that may hide a fault, or is not one node's."""
        chunks = stream_text(self._path, MAX_BYTES)
        head = next(chunks, "")
        whole = chain([head], chunks)
        try:
            records = _records(head.lstrip(), whole)
            lines = self._of_text(whole) if records is None else self._of_export(records)
        except _DAMAGE as error:
            raise self._refusal(f"is an export of a log, but cut short or damaged: {error}") from None
        if len(self._nodes) > 1:
            raise self._refusal(f"holds the lines of {len(self._nodes)} nodes; save one node's")
        if not self._is_kernels and _is_clear(lines):
            raise self._refusal(
                "has no line of a kernel log, so it says nothing about the node; "
                "save all that dmesg prints, and unpack the file if it is compressed"
            )
        return lines

    def _of_text(self, chunks: Iterable[str]) -> list[str]:
        order = log_order.LogOrder()
        lines = _distinct(self._timed(self._candidates(chunks), order))
        has_fault = not all(_is_clear([line]) for line in lines)
        if has_fault and order.is_jumbled and any(map(xid.begins_boot, lines)):
            raise self._refusal("its timestamps run both ways, so its last boot is not known; sort its lines")
        if not order.is_known:
            return self._in_either_order(lines)
        return lines[::-1] if order.is_newest_first else lines

    def _of_export(self, records: Iterator[Any]) -> list[str]:
        if (first := next(records, None)) is None:
            return []
        if "contents" in first:
            return _distinct(self._candidates(each["contents"] for each in chain([first], records)))
        kept: list[tuple[datetime, list[str]]] = []  # only these have to be sorted
        began, ended = None, None
        for entry in chain([first], records):
            if text := _text_of(entry):
                self._nodes.update(_node_of(entry))
                ended = parse_time(entry["timestamp"])
                began = began or ended
                if lines := _distinct(self._candidates([text])):
                    kept.append((ended, lines))
        if began and ended and began > ended:  # an export is usually newest first
            kept.reverse()
        lines = [line for _, some in sorted(kept, key=lambda pair: pair[0]) for line in some]
        return self._in_either_order(lines) if began == ended and len(kept) > 1 else lines

    def _candidates(self, chunks: Iterable[str]) -> Iterator[str]:
        """The lines that may be the driver's; and all of those near a boot, whose times show the order."""
        for block in _whole_lines(chunks):
            self._is_kernels = self._is_kernels or _is_kernels(block)
            if xid.may_begin_boot(block):
                yield from _COLOUR.sub("", block).splitlines()
            elif xid.may_matter(block):
                yield from filter(xid.is_suspect, _COLOUR.sub("", block).splitlines())

    def _timed(self, lines: Iterable[str], order: log_order.LogOrder) -> Iterator[str]:
        """Without a banner that lacks the timestamp of the lines before it, as /proc/version's does."""
        for line in lines:
            if " kernel: " in line:
                self._nodes.update(_HOST.findall(line))
            is_stamped = _is_kernels(line) and order.see(line)
            if is_stamped or not (order.is_stamped and line.startswith(xid.BOOT_BANNER)):
                yield line

    def _in_either_order(self, lines: list[str]) -> list[str]:
        """As they stand, unless only that order makes them an all-clear."""
        if _is_clear(lines) and not _is_clear(lines[::-1]):
            raise self._refusal(
                "does not show whether its fault came before its last boot or after; save it with timestamps"
            )
        return lines

    def _refusal(self, cause: str) -> InputError:
        return InputError(f"{self._path}: {cause}")


def _is_kernels(text: str) -> bool:
    return any(sign.search(text) for sign in _SIGNS_OF_A_KERNEL)


def _is_clear(lines: list[str]) -> bool:
    return xid.judge_log(lines).action is Action.NONE


def _distinct(lines: Iterable[str]) -> list[str]:
    """Those that begin a boot, and between them the first to show each symptom."""
    kept: list[str] = []
    seen: set[tuple[str, Action]] = set()
    for line in lines:
        symptoms = {(each.key, each.action) for each in xid.read_line(line)}
        if not symptoms <= seen:
            kept.append(line)
            seen |= symptoms
        elif not symptoms and xid.begins_boot(line):
            kept.append(line)
            seen = set()
    return kept


def _text_of(entry: dict[str, Any]) -> str:
    """Logging agents differ in where in `jsonPayload` they put a line, and a CSV has a column for each."""
    fields = [value for key, value in entry.items() if key and key.startswith("jsonPayload")]
    return "\n".join(filter(None, [unescaped(entry.get("textPayload") or ""), *_strings(fields)]))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)


def _node_of(entry: dict[str, Any]) -> list[str]:
    labels = entry.get("resource", {}).get("labels", {})
    names = (entry.get(f"resource.labels.{key}") or labels.get(key) for key in ("instance_id", "node_name"))
    return [str(each) for each in names if each][:1]


def _whole_lines(chunks: Iterable[str]) -> Iterator[str]:
    """In blocks. A line that is longer than a chunk comes in pieces."""
    rest = ""
    for chunk in chunks:
        text = rest + chunk
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        block, rest = text[:end], text[end:]
        if len(rest) > CHUNK_BYTES:
            # Half of a message would be an error, and half of an Xid's code another code.
            last = text.rfind("NVRM", -_OVERLAP // 2)
            block, rest = text[:last] if last >= 0 else text.rstrip(digits), rest[-_OVERLAP:]
        yield block
    yield rest


def _records(head: str, chunks: Iterable[str]) -> Iterator[Any] | None:
    """None for plain text."""
    if re.match(r'(\[\s*)?\{\s*"', head) and re.search(
        r'"(contents|textPayload|jsonPayload|insertId|logName)"\s*:', head
    ):
        is_reply = re.match(r'\{\s*"(entries|nextPageToken)"', head)
        prefix = "item" if head.startswith("[") else "entries.item" if is_reply else ""
        return json_values(chunks, prefix, several=True)
    if re.match(r"(---\s*)?(contents|insertId|jsonPayload|labels|logName):", head):
        return filter(None, yaml.load_all(ijson.from_iter(map(str.encode, chunks)), yaml.BaseLoader))
    header = head.partition("\n")[0]
    if re.search(r"\b(textPayload|jsonPayload)\b", header) and (
        found := re.match(r'[\w."]+([,;\t])', header)
    ):
        lines = (line for block in _whole_lines(chunks) for line in io.StringIO(block, newline=""))
        return csv.DictReader(lines, delimiter=found[1], skipinitialspace=True)
    return None
