"""What an operator can see and do. The commands and the admin are thin fronts on this."""
