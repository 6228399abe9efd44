"""The top-level jobs: train, compare, evaluate and validate."""
