"""Gets commands to the right Redis server, and their replies back. It knows nothing of messages."""
