"""What a claim does about the jobs on its nodes. `pitstop.reconcile` takes them on from the stop."""
