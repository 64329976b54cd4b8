"""`run_consumer --processes`: a parent, and the consumers that it starts and replaces."""
