"""The text and figures of optional analyses that are the same for every kind of target."""
