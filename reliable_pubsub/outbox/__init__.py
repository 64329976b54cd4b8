"""
Keeps messages in the database: timers until they are due, and rows until every group has finished.

tables/ has the SQL. A request writes through commit.py, and sends its own rows through sending.py.
sweeping/ does everything else. docs/internals/design.md follows a row through its states.
"""
