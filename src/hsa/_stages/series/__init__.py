"""Restore frames that show the same scene. In a block, the frame axis of the canonical layout is the series axis."""
