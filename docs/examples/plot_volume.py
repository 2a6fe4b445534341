"""
Volume
======

A 3-D array is restored as a volume, in which a slice gains from its neighbours. ``spacing`` gives the voxel size.
``axes=(1, 2)`` would restore each slice alone. The volume is generated.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

truth = hsa.scenes.regions((48, 96, 96), count=25)[::2]
g = np.random.default_rng(0).normal(truth, 50)

f = hsa.restore(g, 50, spacing=(2, 1, 1))

panels = {"the middle slice": g[12], "restored": f[12]}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=255)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
