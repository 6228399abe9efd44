"""Formats results as tables, figures and HTML pages, without changing them."""
