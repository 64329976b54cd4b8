"""The one process for each database and channel that fires timers, resends and deletes rows."""
