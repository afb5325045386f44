"""What every step works with: a cluster's context, its inventory and cache, the store, Events and alerts.

Nothing here knows any one flow.
"""

from pitstop.runtime import inventory
from pitstop.runtime.context import ClusterContext, Progress

__all__ = ["ClusterContext", "Progress", "inventory"]
