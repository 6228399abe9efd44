"""Checks of a `HarmonizedSample`, which run before it is scored."""
