"""Everything that speaks to the database. Importable before the models are loaded."""
