"""Per-sample normalization and per-gene scaling, which precede every pipeline."""
