import pytest
from hypothesis import given
from hypothesis import strategies as st

from pitstop.rules.faults.xid import judge_log
from tests.rig.driver_lines import ORDINARY, UNKNOWN_ERRORS

BOOT = "[    0.000000] Linux version 6.6.72+ (builder@localhost)"
SHAPES = [
    "NVRM: Xid (PCI:0000:8f:00): {}, GPU error",
    "NVRM: Xid (PCI:0000:8f:00): {}, pid='<unknown>', name=<unknown>, GPU error",
    "NVRM: Xid (PCI:0019:01:00 GPU-I:05 GPU-CI:00): {}, pid=13, name=python3, error",
    "NVRM: Xid (0000:0b:00): {}, an older driver",
    "Xid (PCI:0000:91:00): {},ERROR",
]
PREFIXES = [
    "",
    "[ 4242.000042] ",
    "[Mon Jan 11 22:00:01 2027] ",
    "Jan 11 22:00:01 gpu-7 kernel: ",
    "3,1013,42,-;",
    '  "textPayload": "',
]


def line(code, text=""):
    return f"NVRM: Xid (PCI:0000:8f:00): {code}, {text}"


def verdict(*lines):
    found = judge_log(lines)
    return found.xids, found.action


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("prefix", PREFIXES)
def test_the_driver_version_and_the_prefix_make_no_difference(shape, prefix):
    assert verdict(prefix + shape.format(79)) == ([79], "maintenance")


@pytest.mark.parametrize(
    ("action", "codes"),
    [
        ("none", [13, 31, 43, 45, 92, 94, 137]),
        ("reboot", [48, 63, 64, 74, 95, 109, 119, 120, 140]),
        ("maintenance", [79]),
        ("review", [0, 123, 145, 149, 9999]),
    ],
)
def test_no_code_is_reported_the_first_time(action, codes):
    assert {verdict(line(code), line(code))[1] for code in codes} == {action}


@pytest.mark.parametrize(
    ("code", "text", "action"),
    [
        (48, "DBE. SRAM Threshold Exceeded=Yes", "maintenance"),
        (48, "DBE. SRAM Threshold Exceeded=No", "reboot"),
        (64, "Row Remapper Error: All reserved rows for bank are remapped", "maintenance"),
        (145, "RLW_RXPIPE Nonfatal XC0 i0 Link 07", "none"),
        (149, "NETIR_LINK_EVT Fatal XC0 i0 Link 02 (0x02a485c6 0x00000000)", "reboot"),
        (154, "GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)", "reboot"),
        (154, "GPU recovery action changed from 0x2 (OS Reboot) to 0x0 (None)", "none"),
    ],
)
def test_some_codes_turn_on_their_wording(code, text, action):
    assert verdict(line(code, text)) == ([code], action)


def test_the_gravest_error_decides():
    assert verdict(line(154, "to 0x2 (OS Reboot)"), line(79), line(45)) == ([45, 79, 154], "maintenance")
    assert verdict(line(48), line(9999)) == ([48, 9999], "review")
    assert verdict(line(13) + line(48)) == ([13, 48], "reboot")


def test_what_is_not_an_xid_and_what_is_one_without_saying_so():
    switch = "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): 79, Non-fatal"
    assert verdict(switch, "Xid 79 is bad") == ([], "none")
    assert verdict("NVRM: fallen off the bus and is not responding to commands.") == ([79], "maintenance")


def test_only_the_last_boot_calls_for_action_and_a_fault_that_returns_is_reported():
    assert verdict(BOOT, line(48), BOOT) == ([48], "none")
    assert verdict(line(13), BOOT, line(48)) == ([13, 48], "reboot")
    assert verdict(line(48), "-- Boot 0a1b2c --", BOOT, line(48)) == ([48], "report")
    assert verdict(line(109), BOOT, line(109)) == ([109], "review")


@given(st.lists(st.text() | st.sampled_from(SHAPES).flatmap(lambda shape: st.text().map(shape.format))))
def test_no_text_hides_a_fault_that_follows_it(noise):
    xids, action = verdict(*noise, line(79))
    assert 79 in xids
    assert action in {"maintenance", "report"}


def test_a_driver_or_firmware_fault_never_counts_against_the_host():
    firmware = [line(149, "Fatal (0x02a485c6 0x0)"), line(154, "to 0x4 (Drain and Reset)")]
    assert verdict(*firmware, BOOT, *firmware)[1] == "review"
    assert verdict(line(109), BOOT, line(48))[1] == "reboot"


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_healthy_boot_and_an_applications_errors_call_for_nothing(prefix):
    assert [each for each in ORDINARY if verdict(prefix + each)[1] != "none"] == []


@pytest.mark.parametrize("error", UNKNOWN_ERRORS)
def test_a_driver_error_of_an_unknown_kind_goes_to_a_person(error):
    assert {verdict(prefix + error)[1] for prefix in PREFIXES} == {"review"}
    assert {verdict(f"{each} [ 9.000000] {error}")[1] for each in ORDINARY} == {"review"}
    assert verdict(error, BOOT)[1] == "none"


@pytest.mark.parametrize("error", UNKNOWN_ERRORS)
def test_the_errors_that_surround_a_known_fault_do_not_change_its_remedy(error):
    assert verdict(error, line(119), error)[1] == "reboot"
    assert verdict(line(119), BOOT, error, line(119))[1] == "report"


def test_an_xid_that_is_only_named_counts_unless_its_own_line_says_more():
    def after(code):
        return line(45, f"Ch 00000001 caused by previous Xid {code}")

    assert verdict(after(79)) == ([45, 79], "maintenance")
    assert verdict(after(149)) == ([45, 149], "review")
    assert verdict(line(149, "Fatal (0x02a485c6 0x0)"), after(149)) == ([45, 149], "reboot")
    assert verdict(line(145, "RLW_RXPIPE Nonfatal XC0"), after(145)) == ([45, 145], "none")
    assert verdict("XidCriticalError: Xid=79 on Device=GPU-1") == ([79], "maintenance")


def test_a_program_that_prints_the_kernels_version_is_no_boot():
    assert verdict(line(48), "[ 5000.000001] installer: Linux version 6.6.72+")[1] == "reboot"
