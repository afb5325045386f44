"""What people read: plans, audit records and alerts."""
