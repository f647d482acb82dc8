"""A run that can be killed and taken up again: its folder, record, snapshots and callbacks."""
