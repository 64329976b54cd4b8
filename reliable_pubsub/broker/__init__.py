"""Everything that speaks to Redis. docs/how-it-works.md describes the keys."""
