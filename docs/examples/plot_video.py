"""
Video
=====

``series_axis`` names the axis along which frames show the same scene, which may move: see :doc:`/series`. Here a
window pans over scikit-image's ``camera`` (CC0, Lav Varshney).
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import hsa

truth = np.stack([data.camera()[90 + t : 218 + t, 180 + 2 * t : 308 + 2 * t] for t in range(10)])
g = np.random.default_rng(0).normal(truth, 40)

f = hsa.restore(g, series_axis=0)
independent = hsa.restore(g, axes=(1, 2))

panels = {"one frame": g[5], "restored alone": independent[5], "restored in its series": f[5]}
figure, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=255)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
