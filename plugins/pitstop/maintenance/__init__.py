"""Host maintenance: the nightly run, and the batch that a person starts from a form."""

from pitstop.maintenance.batch_form import open_batch
from pitstop.maintenance.night import (
    after_plan,
    await_batches,
    night_question,
    plan_night,
    queue_batches,
    record_night_decision,
)
from pitstop.maintenance.unused_hosts import maintain_unused_hosts
from pitstop.maintenance.window import window_open

__all__ = [
    "after_plan",
    "await_batches",
    "maintain_unused_hosts",
    "night_question",
    "open_batch",
    "plan_night",
    "queue_batches",
    "record_night_decision",
    "window_open",
]
