"""
What a consumer asks Redis for, and which of the fetched messages starts next.

Prefetching, turns among channels, renewing leases and giving messages back belong here. `State`
and its parts decide, with no I/O and no clock. `Exchanger` is the thread that makes the calls.
"""
