"""The patrol: it watches the fleet, cleans up after runs that died, and starts the other flows."""

from pitstop.patrol.batches import queue_batches
from pitstop.patrol.cleanup import settle_abandoned
from pitstop.patrol.incidents import quarantine_faulty_nodes
from pitstop.patrol.work import has_work

__all__ = ["has_work", "quarantine_faulty_nodes", "queue_batches", "settle_abandoned"]
