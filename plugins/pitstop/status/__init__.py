"""What people ask about a cluster: what the console's pages show, the doctor's findings, and the audit trail.

Nothing here changes anything.
"""

from pitstop.status.run_summary import (
    summarise_batch,
    summarise_gate,
    summarise_night,
    summarise_patrol,
    summarise_upgrade,
)

__all__ = ["summarise_batch", "summarise_gate", "summarise_night", "summarise_patrol", "summarise_upgrade"]
