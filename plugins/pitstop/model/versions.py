"""GKE's versions, and the first that has each feature."""

import re
from typing import NamedTuple, Self

from pitstop.model.errors import InputError


class Version(NamedTuple):
    major: int
    minor: int
    patch: int
    build: int

    @classmethod
    def parse(cls, text: str) -> Self | None:
        found = re.match(r"v?(\d{1,4})\.(\d{1,4})\.(\d{1,4})-gke\.(\d{1,12})", text, re.ASCII)
        return cls(*map(int, found.groups())) if found else None

    @classmethod
    def of(cls, text: str) -> Self:
        if (version := cls.parse(text.strip())) is None:
            raise InputError(f"{text[:80]!r} is not a whole GKE version, such as 1.35.6-gke.1300000")
        return version

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}-gke.{self.build}"


SCHEDULED_TIME_SINCE = Version(1, 31, 1, 2008000)
REPORTS_SINCE = Version(1, 32, 3, 1057001)
SAFE_REBOOT_SINCE = Version(1, 37, 0, 3503000)
DESCRIPTIONS_SINCE = (Version(1, 35, 6, 1017000), Version(1, 36, 0, 3251000))


def at_least(text: str, *firsts: Version) -> bool:
    """Whether a version has a feature that came to each of these minors in a build of its own."""
    version = Version.parse(text)
    return version is not None and version >= next((v for v in firsts if v[:2] == version[:2]), max(firsts))
