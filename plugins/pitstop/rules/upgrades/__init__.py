"""Which maintenance exclusions a cluster should have, and whether an upgrade may go ahead."""
