"""
Complex data
============

The real and the imaginary part are restored with shared edges, and ``sigma`` is that of each part. Hue shows the
phase of this generated image, and brightness its magnitude.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

rng = np.random.default_rng(0)
y, x = np.mgrid[:160, :160] / 160
truth = hsa.scenes.demo(160) * np.exp(5j * (x**2 + y / 2))
g = truth + 40 * (rng.normal(size=truth.shape) + 1j * rng.normal(size=truth.shape))

f = hsa.restore(g, 40)

panels = {"data": g, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(np.minimum(abs(image) / 220, 1)[..., None] * plt.cm.hsv(np.angle(image) / (2 * np.pi) % 1)[..., :3])
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
