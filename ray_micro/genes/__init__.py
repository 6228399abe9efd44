"""Gene ids: resolving them, merging duplicates, and matching one list to another."""
