"""
Clipped data
============

A value at the limit of an integer type is only a bound. So black and saturated areas do not drift towards grey, as
they do under averaging. The scene is generated.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

truth = np.clip(2 * hsa.scenes.regions() - 140, 4, 251)
g = np.uint8(np.random.default_rng(0).normal(truth, 40).round().clip(0, 255))

f = hsa.restore(g, 40)
print(f"mean where the truth is 4: {g[truth == 4].mean():.1f} before, {f[truth == 4].mean():.1f} after")

panels = {"clipped into uint8": g, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=255)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
