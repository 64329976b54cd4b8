"""What pydantic's models need, beyond msgspec. pydantic is imported only if one is used."""
