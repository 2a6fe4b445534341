"""
Noise level for each pixel
==========================

``sigma`` may be an array that broadcasts against the data, such as an instrument's error map. The scene is generated.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

sigma = np.linspace(2, 60, 256)[None, :]
g = np.random.default_rng(0).normal(hsa.scenes.demo(), sigma)

f = hsa.restore(g, sigma)

panels = {"sigma 2 to 60": g, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=255)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
