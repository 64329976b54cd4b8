"""A small shop that uses reliable_pubsub. docs/quickstart.md shows how to run it by hand."""
