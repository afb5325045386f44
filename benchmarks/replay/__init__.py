"""Job traces replayed under several policies for host maintenance."""
