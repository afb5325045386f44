"""Moving a job: what begins a move, which nodes it gets, and how it goes from step to step."""
