"""The second half of `bad-day`: a service that changes its code under traffic."""
