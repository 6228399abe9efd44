"""What depends on the kind of target: its encoding, loss, calibration, outputs and metrics."""
