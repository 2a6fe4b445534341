"""Estimate the noise from the data alone."""
