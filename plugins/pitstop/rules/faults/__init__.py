"""What counts as a fault, which remedy it calls for, and how far a report has got."""
