"""
The process behind `run_consumer`.

| Thread | Module | Job |
| the caller's | loop | Fetches, and runs messages or hands them to workers. |
| workers, event loop | workers | Run messages when the concurrency is above one. |
| heartbeat | heartbeat | Renews leases; sends acks and gives back behind a slow handler. |
| recovery, relay | background | Listens to plain Pub/Sub, runs recovery passes, relays. |
| watchdog | watchdog | Signals, pauses, time-outs and liveness. |
"""
