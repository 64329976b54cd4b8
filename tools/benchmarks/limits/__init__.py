"""Shows where the time goes on the paths that miss their targets."""
