"""The `broadcast` scenario: one numbered stream of messages, and the processes that listen."""
