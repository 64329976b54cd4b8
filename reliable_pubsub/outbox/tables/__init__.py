"""The outbox's three tables, and which databases have them."""
