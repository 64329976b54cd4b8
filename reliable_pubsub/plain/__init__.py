"""The backup-list pattern: takes in what outside publishers send with PUBLISH and a list."""
