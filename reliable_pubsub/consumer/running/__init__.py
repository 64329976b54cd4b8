"""
How a fetched message reaches its receivers.

Threads and the event loop, decoding, middleware, DB_LOG's transaction and the halving of batches
belong here. Which message starts is decided in `fetching/`, and what follows an error in
`failures/`.
"""
