"""The analyses of an external validation, for every kind of target."""
