"""The parts of an external validation's report that every kind of target shares."""
