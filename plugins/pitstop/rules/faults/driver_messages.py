"""Which messages of NVIDIA's kernel modules report an error, whether or not Pitstop knows its kind.

The patterns also go into Cloud Logging's queries, so they keep to RE2, and hold no quote or backslash.
"""

import re

_RESOURCE_MANAGER = "NVRM[: ]"
_OTHER_MODULE = "nvidia(?:[-_](?:uvm|nvswitch[0-9]*|nvlink|modeset|peermem)| [0-9a-f:.]{12})?: "
START = f"{_RESOURCE_MANAGER}|{_OTHER_MODULE}"  # of a message
_FAILURE = (
    "(?i:fail|error|err_|fatal|[^e]fault|time ?out|timed out|cannot|can't|n[o']t |unable|invalid|illegal"
    "|bad |lost|locked|[^c]hang|hung|halt|crash|panic|corrupt|mismatch|unrecover|uncorrect|reset req|reboot)"
)
# What a healthy GPU logs as it starts, or when a program misuses it. The sources are the bug reports at
# github.com/NVIDIA/open-gpu-kernel-modules, and those of the programs that run on it.
ORDINARY = "|".join(
    (
        # As the modules load. If that goes wrong, the driver says so in other words too.
        "NVRM: loading NVIDIA",
        "module verification failed|module uses symbols",
        "PAT configuration unsupported|does not support the PAT",
        "Direct firmware load for",
        "Persistence mode is deprecated",
        "Cannot find any crtc",
        "No compatible format found",
        "Could not get root gen speed",
        # Before the first Xid of any kind.
        "NVRM: GPU at (?:PCI:)?[0-9a-f:.]+ GPU-",
        "GPU Board Serial Number",
        # A program asked for too much, or for what there is not.
        "NV_ERR_(?:NO_MEMORY|INSUFFICIENT_(?:RESOURCES|PERMISSIONS)|NOT_SUPPORTED|OBJECT_NOT_FOUND)",
        "NV_ERR_INVALID_(?:ARGUMENT|CLIENT|OBJECT_HANDLE)",
        "status[:= ]+0x0*5[16](?:[^0-9a-f]|$)",  # NV_ERR_NO_MEMORY and NV_ERR_NOT_SUPPORTED, by number
        "(?i:(?:cannot|can't|failed to) alloc(?:ate)? (?:sysmem|memory|page table|VA space))",
        "memdescPrintMemdesc",
        "Assertion failed: !rmapiLockIsOwner",
        # A container brought the libraries of another version.
        "API mismatch|this kernel module has the version|make sure that this kernel module",
        "components have the same version",
        # Errors that the hardware has put right, and the details that follow any SXid.
        "severity=Correct|error status/mask",
        "SXid [(][^)]*[)]: [0-9]+, (?:Non-fatal|Severity|Data)",
    )
)
MAY_BE_ERROR = f"{_RESOURCE_MANAGER}|SXid [(]|{_OTHER_MODULE}.*{_FAILURE}"

_START = re.compile(f"(?={START})")
_ORDINARY = re.compile(ORDINARY)
_IN_WORDS_OF_FAILURE = re.compile(_FAILURE)
# The resource manager speaks plainly only when something is wrong. What it prints under the name of one of
# its functions is as often a remark, as are the other modules' messages.
_PLAIN = re.compile(r"NVRM:(?!\s*(?:GPU\d+ )?_*[a-z]+[A-Z0-9_]\w*: )\s*\w|.*\bSXid \(")


def split(line: str) -> list[str]:
    """A serial console can run messages together. The first part is what comes before any."""
    return _START.split(line)


def is_error(message: str) -> bool:
    if not _START.match(message) or _ORDINARY.search(message):
        return False
    return bool(_PLAIN.match(message) or _IN_WORDS_OF_FAILURE.search(message))
