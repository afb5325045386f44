"""What NVIDIA's Xid errors call for.

The table follows Google's (cloud.google.com/compute/docs/troubleshooting/troubleshooting-gpus), and for codes
that Google leaves out, NVIDIA's Xid catalogue. Where the two differ it takes the more cautious.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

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
MARKERS = ("NVRM: Xid", FELL_OFF_THE_BUS, *(each[0] for each in _WITHOUT_XID))
_SUSPECT = re.compile("|".join(["Xid", *MARKERS]))
# The word boundary keeps out NVSwitch's SXid, whose numbers mean other things.
_XID = re.compile(r"\bXid\s+\((?:PCI:)?[0-9A-Fa-f:.]{1,40}[^)]{0,80}\):\s+(\d{1,6})\b", re.ASCII)
_BOOT = re.compile(r"\bLinux version \d|^-- (Boot [0-9a-f]+|Reboot) --")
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
        text=" ".join(line.split())[:300],
        xid=code,
        hardware=code not in _NOT_HARDWARE,
        can_wait=code in _CAN_WAIT,
    )


def read_line(line: str) -> list[Signal]:
    """Usually one or none, but a serial console can run lines together."""
    found = list(_XID.finditer(line))
    ends = [each.start() for each in found[1:]] + [len(line)]
    signals = [
        signal_of(int(each[1]), line[each.start() : end]) for each, end in zip(found, ends, strict=False)
    ]
    if not found and "NVRM" in line and FELL_OFF_THE_BUS in line:
        signals.append(signal_of(79, line[line.index("NVRM") :]))
    return signals + [
        Signal(key=f"driver:{meaning}", action=action, meaning=meaning, text=" ".join(line.split())[:300])
        for marker, pattern, action, meaning in _WITHOUT_XID
        if marker in line and re.search(pattern, line)
    ]


def may_matter(text: str) -> bool:
    """Quickly, for any number of lines: whether `judge_log` could find anything in them."""
    return any(mark in text for mark in ("Xid", *MARKERS, BOOT_BANNER, "-- Boot", "-- Reboot"))


def begins_boot(line: str) -> bool:
    return (BOOT_BANNER in line or line.startswith("-- ")) and _BOOT.search(line) is not None


def judge_log(lines: Iterable[str]) -> LogVerdict:
    """The verdict on one node's kernel log, oldest line first. Only its last boot calls for action."""
    earlier: dict[tuple[str, Action], Signal] = {}
    latest: dict[tuple[str, Action], Signal] = {}
    for line in lines:
        if _SUSPECT.search(line):
            for signal in read_line(line):
                latest.setdefault((signal.key, signal.action), signal)
        elif begins_boot(line):
            earlier, latest = earlier | latest, {}
    xids = sorted({each.xid for each in (earlier | latest).values() if each.xid is not None})
    signals = merged(latest.values())
    if not signals:
        return LogVerdict(xids, Action.NONE, "no Xid since the last boot" if xids else "no Xid in this log")
    before = [each for each in earlier.values() if each.action in {Action.REBOOT, Action.MAINTENANCE}]
    treated = before and (is_hardware(before) or not is_hardware(signals))
    return LogVerdict(xids, *judge(signals, "a reboot" if treated else None))


def judge(signals: list[Signal], treated_by: str | None) -> tuple[Action, str]:
    """What these signals call for, on a host that may have had a fault treated before."""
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
    if code == 154:  # "changed from 0x0 (None) to 0x2 (Node Reboot Required)"; the numbers vary by driver
        wanted = line.rpartition(" to ")[2]
        if "reboot" in wanted or "reset" in wanted:
            return Action.REBOOT, "the driver asks for a reset"
        return Action.NONE, "informational"
    return None
