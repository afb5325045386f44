"""Which nodes are maintained in which window, and why every other node is left."""
