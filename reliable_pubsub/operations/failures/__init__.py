"""A group's dead letters and retrying messages: their causes, and the actions on them."""
