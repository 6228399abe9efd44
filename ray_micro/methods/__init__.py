"""Numerical methods: normalization, gene selection, projection and classification.

This package depends on neither Ray nor file I/O.
"""
