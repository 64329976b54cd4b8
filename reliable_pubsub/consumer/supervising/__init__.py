"""
What watches a consumer, and ends or replaces it.

Stop signals, the grace period and HANDLER_TIMEOUT belong here, and are handled within the
consumer's own process. `processes/` is the parent that watches from outside, under `--processes`
or `--max-memory`.
"""
