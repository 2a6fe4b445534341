"""
Diffusion MRI
=============

The gradient directions are :doc:`a series </series>` of volumes, under Rician noise. The fibres of this generated
phantom run in rings.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

rng = np.random.default_rng(0)
directions = rng.normal(size=(3, 24))
directions /= np.linalg.norm(directions, axis=0)
_, y, x = np.mgrid[:6, -24:24, -24:24][..., None]
angle = np.arctan2(y, x)
cosine = directions[0] * np.sin(angle) - directions[1] * np.cos(angle)
truth = 100 * np.exp(-np.where(np.hypot(y, x) % 12 > 5, 0.3 + 1.4 * cosine**2, 1))  # (z, y, x, direction)
g = np.hypot(rng.normal(truth, 15), rng.normal(0, 15, truth.shape))

f = hsa.restore(g, noise=hsa.noise.Rician(), series_axis=3)

panels = {"one slice of one direction": g[3, ..., 1], "restored": f[3, ..., 1]}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=90)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
