"""The life of a claim: making one, admitting it, judging it again, and telling how it ended."""
