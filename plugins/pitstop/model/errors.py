"""Errors whose message is written for the person on call."""

from typing import ClassVar

from pitstop.model.reasons import Code, Reason


class CodedError(Exception):
    """Its message may be a `Reason`. Otherwise its code is that of its class."""

    default_code: ClassVar[Code | None] = None

    @property
    def reason(self) -> Reason:
        given = next(iter(self.args), None)
        code = given.code if isinstance(given, Reason) else None
        return Reason(str(self), code or self.default_code)


class PitstopError(CodedError):
    """Something that trying again will not mend. The message names the cause and the next step."""


class InputError(PitstopError):
    """A file, flag or form field is wrong."""

    default_code = Code.INVALID_REQUEST


class GaveUp(PitstopError):
    """A batch cannot go on safely."""


class StandDown(CodedError):
    """A run ends early and green: there is nothing that it should do, and it has disrupted nothing."""


class DryRun(StandDown):
    """A run has found out what it would do, and may not do it."""

    def __init__(self, note: Reason, intent: str, refusal: str | None, warnings: list[str]) -> None:
        super().__init__(note)
        self.intent = intent  # as it reads after "would"
        self.refusal = refusal
        self.warnings = warnings
