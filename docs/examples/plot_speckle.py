"""
Radar and ultrasound speckle
============================

`hsa.noise.Speckle` describes an intensity that is multiplied by its noise, and estimates the number of looks if you
give none. Square an amplitude image first. The scene is generated.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

truth = hsa.scenes.regions(rng=5)
g = truth * np.random.default_rng(0).gamma(3, 1 / 3, truth.shape)

f = hsa.restore(g, noise=hsa.noise.Speckle())

panels = {"3 looks": g, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=255)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
