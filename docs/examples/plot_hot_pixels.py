"""
Hot pixels
==========

``outliers`` is the fraction of pixels whose values are unrelated to the signal. Without it, a lone bright pixel is
kept as real. The scene is generated.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

rng = np.random.default_rng(0)
g = rng.normal(hsa.scenes.demo(160) / 2, 8)
is_hot = rng.random(g.shape) < 0.01
g[is_hot] = rng.uniform(200, 4095, is_hot.sum())

f = hsa.restore(g, noise=hsa.noise.Gaussian(8, outliers=0.01))

panels = {"1% hot pixels": g, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=160)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
