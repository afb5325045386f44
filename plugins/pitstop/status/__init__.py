"""What people ask about a cluster: its overview, the doctor's findings, a run's summary, the audit search.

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
