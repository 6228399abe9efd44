"""The lowest reader layer: file access, options, and naming conventions."""
