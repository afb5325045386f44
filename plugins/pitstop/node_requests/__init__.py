"""The everyday requests for one node: hold it, postpone its maintenance, release it, or reboot it."""

from pitstop.node_requests.form import (
    REQUEST_ACTIONS,
    apply_request,
    choose_request,
    open_request,
    request_question,
)
from pitstop.node_requests.reboot import queue_reboot

__all__ = [
    "REQUEST_ACTIONS",
    "apply_request",
    "choose_request",
    "open_request",
    "queue_reboot",
    "request_question",
]
