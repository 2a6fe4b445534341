"""
Hyperspectral cube
==================

The bands of a cube are :doc:`a series </series>`, and each may have its own noise level. This cube is generated from
three spectra.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

rng = np.random.default_rng(0)
bands = np.linspace(0, 1, 40)
spectra = np.exp(-(((bands - np.array([[0.2], [0.5], [0.8]])) / 0.25) ** 2))
truth = hsa.scenes.regions((96, 96), rng=2, channels=3) @ spectra  # (y, x, band)
g = rng.normal(truth, rng.uniform(30, 90, 40))

f = hsa.restore(g, series_axis=-1)

panels = {"one band": g[..., 20], "restored": f[..., 20]}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=50, vmax=350)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
