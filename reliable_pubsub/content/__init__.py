"""A message's id, ordering key and times, and the records that carry it. bodies/ has its data."""
