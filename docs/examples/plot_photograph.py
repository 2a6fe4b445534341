"""
Grey photograph
===============

`hsa.restore` needs only the image: it estimates the noise and selects a prior. The image is scikit-image's ``camera``
(CC0, Lav Varshney).
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import hsa

truth = data.camera()[40:340, 130:430].astype(float)
g = truth + 25 * np.random.default_rng(0).normal(size=truth.shape)

f = hsa.restore(g)
print(f"{hsa.scenes.psnr(g, truth):.1f} dB before, {hsa.scenes.psnr(f, truth):.1f} dB after")

panels = {"sigma 25": g, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=255)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
