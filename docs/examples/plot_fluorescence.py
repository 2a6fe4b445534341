"""
Fluorescence channels, each with its psf
========================================

Leaving the channel axis out of ``axes`` keeps the channels independent. A psf with as many dimensions as the data
gives each channel :doc:`its own blur </deconvolution>`. The specimen is generated.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage

import hsa

rng = np.random.default_rng(0)
y, x = np.mgrid[:128, :128]
spots = 4000 * ndimage.gaussian_filter(1.0 * (rng.random(y.shape) < 0.006), 0.8)
rings = sum(300 * np.exp(-((np.hypot(y - row, x - column) - 20) ** 2)) for row, column in rng.uniform(20, 108, (5, 2)))
psfs = np.stack([np.exp(-(np.hypot(*np.mgrid[-8:9, -8:9]) ** 2) / (2 * width**2)) for width in (2.2, 1.6)])
blurred = [ndimage.convolve(channel, psf / psf.sum()) for channel, psf in zip((spots, rings), psfs, strict=True)]
counts = rng.poisson(np.stack(blurred) + 5)  # (channel, y, x)

f = hsa.restore(counts, psf=psfs, noise=hsa.noise.Poisson(), axes=(1, 2))

panels = {"blurred counts": counts, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(np.clip(np.dstack(image[[0, 1, 0]]) / 250, 0, 1))
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
