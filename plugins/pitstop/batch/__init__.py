"""What the flows share: the steps that take a batch of nodes out of service, and give it back.

In order: request, admit, gather spares, cordon, drain, suspend, trigger, swap, verify, hand back, release.
Each step reads the cluster first, so that it can be killed anywhere and run again. The question that its
sensor asks stands beside it.
"""

from pitstop.batch.admit import claim_budget
from pitstop.batch.cordon import check_drainable, cordon_nodes
from pitstop.batch.jobs.swap import gather_spares, resume_jobs
from pitstop.batch.opening import after_opening
from pitstop.batch.release import release_and_hand_on, release_nodes
from pitstop.batch.trigger import trigger_maintenance
from pitstop.batch.verify import await_restart, verify_health

__all__ = [
    "after_opening",
    "await_restart",
    "check_drainable",
    "claim_budget",
    "cordon_nodes",
    "gather_spares",
    "release_and_hand_on",
    "release_nodes",
    "resume_jobs",
    "trigger_maintenance",
    "verify_health",
]
