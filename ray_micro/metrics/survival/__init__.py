"""Metrics for censored survival."""
