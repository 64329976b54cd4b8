"""publish(), cancel() and their variants, and the choice between Redis and the outbox."""
