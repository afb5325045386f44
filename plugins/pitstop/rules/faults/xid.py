"""What NVIDIA's Xid errors call for.

The table follows Google's (cloud.google.com/compute/docs/troubleshooting/troubleshooting-gpus), and for codes
that Google leaves out, NVIDIA's Xid catalogue. Where the two differ it takes the more cautious.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pitstop.rules.faults import driver_messages
from pitstop.state.faults import Action, Signal, gravest, merged, summary

FELL_OFF_THE_BUS = "fallen off the bus"
BOOT_BANNER = "Linux version"
# Failures that the drivers report with no Xid. Each has a marker, by which Cloud Logging finds its lines.
_WITHOUT_XID = (
    ("SXid", r"\bSXid\s+\([^)]{1,80}\):\s+\d{1,6},\s*Fatal\b", Action.REBOOT, "a fatal NVSwitch error"),
    ("RmInitAdapter", r"\bNVRM\b.{0,80}RmInitAdapter failed", Action.REVIEW, "a GPU that does not start"),
    ("rm_init_adapter", r"\bNVRM\b.{0,80}rm_init_adapter failed", Action.REVIEW, "a GPU that does not start"),
    ("GPU_IS_LOST", r"\bNV_ERR_GPU_IS_LOST\b", Action.REBOOT, "a GPU that the driver has lost"),
    ("global fatal error", r"\buvm\b.{0,80}global fatal error", Action.REBOOT, "a fatal UVM error"),
)
MARKERS = (FELL_OFF_THE_BUS, *(each[0] for each in _WITHOUT_XID))
# How one of these names an Xid that has a line of its own: the driver's clean-up, or a device plugin.
NAMES_AN_XID = "(?:previous Xid |X(?:id|ID)=)([0-9]{1,6})"
_SUSPECT = ("NVRM", "nvidia", "Xid", "XID=", *MARKERS)
_SUSPECT_LINE = re.compile("|".join(_SUSPECT))
# The word boundary keeps out NVSwitch's SXid, whose numbers mean other things.
_XID = re.compile(r"\bXid\s+\((?:PCI:)?[0-9A-Fa-f:.]{1,40}[^)]{0,80}\):\s+(\d{1,6})\b(,)?", re.ASCII)
_BOOT = re.compile(r"\bLinux version \d|^-- (Boot [0-9a-f]+|Reboot) --")
_LATER_THAN_BOOT = re.compile(r"\[\s*[1-9]\d*\.\d+\][^[]{0,200}Linux version")
_UNCLEAR = "unclear:"  # begins the key of an error that counts only if no other explains it
# "changed from 0x0 (None) to 0x2 (Node Reboot Required)"; the numbers vary by driver
_RECOVERY = re.compile(r"\bto (?:0x\w+ )?\(([^)]*(?:reboot|reset)|[^)]*(?=\)))")
_NVLINK_5 = range(144, 151)
NEED_WORDING = {*_NVLINK_5, 154}  # the code alone does not say whether these are harmless
_CAN_WAIT = {63}  # the remapping takes effect at the next reset, and the job runs on until then
_NOT_HARDWARE = {109, 149}  # a driver fault and a firmware fault, which another host would have too

_TABLE: dict[tuple[int, ...], tuple[Action, str]] = {
    (8, 11, 13, 25, 31, 32, 68, 69, 137): (Action.NONE, "an application's error"),
    (38, 43, 44, 93, 121, 157, 160, 171, 172): (Action.NONE, "informational"),
    (45,): (Action.NONE, "clean-up after another error"),
    (92,): (Action.NONE, "corrected memory errors"),
    (94,): (Action.NONE, "a contained error, for which the application restarts"),
    (48,): (Action.REBOOT, "a double-bit ECC error"),
    (63,): (Action.REBOOT, "a memory row was remapped"),
    (64,): (Action.REBOOT, "a memory row could not be remapped"),
    (74,): (Action.REBOOT, "an NVLink error"),
    (95,): (Action.REBOOT, "an uncontained error"),
    (109,): (Action.REBOOT, "a context switch timed out"),
    (119, 120): (Action.REBOOT, "a GSP error"),
    (140,): (Action.REBOOT, "an unrecovered ECC error"),
    (46, 62, 110, 136, 143, 151, 155, 156, 158): (Action.REBOOT, "a GPU fault that needs a reset"),
    (79,): (Action.MAINTENANCE, "a GPU fell off the bus"),
}
_BY_CODE = {code: entry for codes, entry in _TABLE.items() for code in codes}
HARMLESS = sorted(code for code, (action, _) in _BY_CODE.items() if action is Action.NONE)


@dataclass(frozen=True)
class LogVerdict:
    xids: list[int]
    action: Action
    reason: str


def signal_of(code: int, line: str = "") -> Signal:
    action, meaning = _by_wording(code, line.lower()) or _BY_CODE.get(
        code, (Action.REVIEW, "an unknown code")
    )
    return Signal(
        key=f"xid:{code}",
        action=action,
        meaning=f"Xid {code} ({meaning})",
        text=_excerpt(line),
        xid=code,
        hardware=code not in _NOT_HARDWARE,
        can_wait=code in _CAN_WAIT,
    )


def read_line(line: str) -> list[Signal]:
    """Usually one or none, but a serial console can run lines together."""
    if not is_suspect(line):
        return []
    signals = []
    for message in driver_messages.split(line):
        known = [*_xids_in(message), *_named_in(message), *_without_xid(message)]
        if not known and driver_messages.is_error(message):
            known = [_unclear("error", "a driver error of an unknown kind", message)]
        signals += known
    return signals


def explained(signals: Iterable[Signal]) -> list[Signal]:
    """Without the unclear errors that others explain: a known fault brings many, and has its own remedy."""
    signals = list(signals)
    clear = [each for each in signals if not each.key.startswith(_UNCLEAR)]
    if any(each.action is not Action.NONE and each.key.startswith(("xid:", "driver:")) for each in clear):
        return clear
    settled = {_UNCLEAR + each.key for each in clear}
    return [each for each in signals if each.key not in settled]


def is_suspect(line: str) -> bool:
    """Whether `read_line` could find anything in it."""
    return _SUSPECT_LINE.search(line) is not None


def may_matter(text: str) -> bool:
    """As `is_suspect`, but quicker for many lines at once."""
    return any(mark in text for mark in _SUSPECT)


def may_begin_boot(text: str) -> bool:
    """Quickly, for many lines at once."""
    return any(mark in text for mark in (BOOT_BANNER, "-- Boot", "-- Reboot"))


def begins_boot(line: str) -> bool:
    return _BOOT.search(line) is not None and not _LATER_THAN_BOOT.search(line)


def judge_log(lines: Iterable[str]) -> LogVerdict:
    """The verdict on one node's kernel log, oldest line first. Only its last boot calls for action."""
    earlier: dict[tuple[str, Action], Signal] = {}
    latest: dict[tuple[str, Action], Signal] = {}
    for line in lines:
        if found := read_line(line):
            for signal in found:
                latest.setdefault((signal.key, signal.action), signal)
        elif begins_boot(line):
            earlier, latest = earlier | latest, {}
    xids = sorted({each.xid for each in (earlier | latest).values() if each.xid is not None})
    signals = merged(explained(latest.values()))
    if not signals:
        return LogVerdict(xids, Action.NONE, "no Xid since the last boot" if xids else "no Xid in this log")
    before = [each for each in earlier.values() if each.action in {Action.REBOOT, Action.MAINTENANCE}]
    treated = before and (is_hardware(before) or not is_hardware(signals))
    return LogVerdict(xids, *judge(signals, "a reboot" if treated else None))


def judge(signals: list[Signal], treated_by: str | None) -> tuple[Action, str]:
    """What these signals call for, on a host that may have had a fault treated before."""
    signals = explained(signals)
    action = gravest(signals)
    causes = [each for each in signals if each.action is action]
    what = summary(causes)
    if treated_by and action in {Action.REBOOT, Action.MAINTENANCE}:
        if not is_hardware(signals):
            return Action.REVIEW, f"{what}, even after {treated_by}; look at the driver, not the host"
        return Action.REPORT, f"{what}, even after {treated_by}"
    advice = {
        Action.NONE: "the host needs nothing",
        Action.REBOOT: "a reboot resets the GPUs",
        Action.REVIEW: "a person should look",
        Action.MAINTENANCE: "Google repairs such hosts, so start the repair once it is booked",
        Action.REPORT: "the host should be reported",
    }
    return action, f"{what}: {advice[action]}"


def is_hardware(signals: Iterable[Signal]) -> bool:
    """Xid 154 only names the reset that another error needs, so it counts when it is alone."""
    causes = [each for each in signals if each.action is not Action.NONE]
    return any(each.hardware for each in [each for each in causes if each.xid != 154] or causes)


def _xids_in(message: str) -> Iterator[Signal]:
    found = list(_XID.finditer(message))
    if not found and "NVRM" in message and FELL_OFF_THE_BUS in message:
        yield signal_of(79, message)
    ends = [each.start() for each in found[1:]] + [len(message)]
    for each, end in zip(found, ends, strict=False):
        code, text = int(each[1]), message[each.start() : end]
        signal = signal_of(code, text)
        if _is_cut_off(signal, text, has_comma=each[2] is not None):
            signal = _unclear(f"cut-off:{code}", f"Xid {code} (in a line that is cut off)", text, code)
        yield signal


def _is_cut_off(signal: Signal, text: str, *, has_comma: bool) -> bool:
    """Before the part that decides. Without the comma after it, 11 may be the start of 119."""
    if signal.xid == 154:
        return signal.action is Action.REVIEW and not _RECOVERY.search(text.lower())
    lacks_cause = "caused by" in text and not re.search(NAMES_AN_XID, text)
    return signal.action is Action.NONE and (lacks_cause or not has_comma)


def _named_in(message: str) -> Iterator[Signal]:
    for code in map(int, re.findall(NAMES_AN_XID, message)):
        signal = signal_of(code).replace(text=_excerpt(message))
        yield _unclear(signal.key, signal.meaning, message, code) if code in NEED_WORDING else signal


def _without_xid(message: str) -> Iterator[Signal]:
    for marker, pattern, action, meaning in _WITHOUT_XID:
        if marker in message and re.search(pattern, message):
            yield Signal(key=f"driver:{meaning}", action=action, meaning=meaning, text=_excerpt(message))


def _unclear(key: str, meaning: str, text: str, code: int | None = None) -> Signal:
    return Signal(
        key=_UNCLEAR + key,
        action=Action.REVIEW,
        meaning=meaning,
        text=_excerpt(text),
        xid=code,
        hardware=False,
    )


def _excerpt(line: str) -> str:
    return " ".join(line.split())[:300]


def _by_wording(code: int, line: str) -> tuple[Action, str] | None:
    if code == 48 and re.search(r"sram threshold exceeded\s*=\s*yes", line):
        return Action.MAINTENANCE, "SRAM errors past their threshold"
    if code == 64 and "all reserved rows for bank are remapped" in line:
        return Action.MAINTENANCE, "a memory bank has no spare row left"
    if code == 149 and "(0x02a" in line:
        return Action.REBOOT, "a known B200 firmware fault"
    if code in _NVLINK_5:
        harmless = re.search(r"\bnon-?fatal\b", line)
        return (Action.NONE, "a non-fatal NVLink error") if harmless else (Action.REVIEW, "an NVLink error")
    if code == 154:
        wanted = found[1] if (found := _RECOVERY.search(line)) else ""
        if "reboot" in wanted or "reset" in wanted:
            return Action.REBOOT, "the driver asks for a reset"
        if wanted == "none":
            return Action.NONE, "informational"
        return Action.REVIEW, "the driver asks for a recovery"
    return None
