"""The log of DB_LOG, and shared helpers for SQL. Importable before the models are loaded."""
