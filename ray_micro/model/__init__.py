"""The fitted model: inference, quality checks, adaptation and the model file."""
