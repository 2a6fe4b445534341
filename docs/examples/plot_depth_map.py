"""
Depth map with missing pixels
=============================

``mask`` marks missing pixels, as NaN does, and ``fill=True`` inpaints them. The scene is generated.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

rng = np.random.default_rng(0)
truth = 1000 + 4 * hsa.scenes.regions((200, 200), rng=1, slope=0.8)
depth = np.uint16(rng.normal(truth, 40))
depth[rng.random(depth.shape) < 0.3] = 0  # as a depth camera reports invalid pixels
depth[80:110, 60:90] = 0

f = hsa.restore(depth, mask=depth == 0, fill=True)

panels = {"data": np.ma.masked_equal(depth, 0), "restored and filled": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, vmin=1000, vmax=2000)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
