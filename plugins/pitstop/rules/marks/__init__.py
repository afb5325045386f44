"""The marks that Pitstop leaves on what it does not own: which should exist, and the patch for each."""
