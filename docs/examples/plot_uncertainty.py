"""
Uncertainty
===========

`hsa.posterior` gives the error of each pixel, and the distribution of any measurement that you pass as ``statistic``.
The scene is generated.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

truth = hsa.scenes.demo(160)
g = np.random.default_rng(0).normal(truth, 25)
box = np.s_[70:90, 70:90]

result = hsa.posterior(g, 25, statistic=lambda f: f[box].mean())
low, high = result.interval(0.9)
print(f"90% intervals cover {np.mean((low <= truth) & (truth <= high)):.0%} of the pixels")
print(f"mean of the box: {result.trace.mean():.1f} ± {result.trace.std():.1f}; truth {truth[box].mean():.1f}")

panels = {"data": g, "mean": result.mean, "standard deviation, times 20": 20 * result.std}
figure, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=255)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
