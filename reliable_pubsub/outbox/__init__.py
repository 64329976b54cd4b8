"""Keeps messages in the database until every group has finished them."""
