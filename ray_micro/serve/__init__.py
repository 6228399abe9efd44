"""Serve a saved model over HTTP with Ray Serve.

`ray_micro.serve.deployment:build` is the application for ``serve run`` and ``serve deploy``.
"""
