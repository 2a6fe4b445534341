"""Noise simulators. Each takes a clean image in 0..255, grey or RGB, a noise level `sigma` and a generator.

`sigma` is that of the white noise that enters the instrument. All other settings are random, over their usual ranges.
"""
