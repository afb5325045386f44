"""Errors whose message is written for the person on call."""


class PitstopError(Exception):
    """Something that trying again will not mend. The message names the cause and the next step."""


class InputError(PitstopError):
    """A file, flag or form field is wrong."""


class GaveUp(PitstopError):
    """A batch cannot go on safely."""


class StandDown(Exception):
    """A run ends early and green: there is nothing that it should do, and it has disrupted nothing."""
