"""
Colour photograph
=================

A last axis of 2 to 4 entries is colour, and its channels share their edges. The result is a float array in the units
of the input. The image is scikit-image's ``coffee`` (CC0, Rachel Michetti).
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import hsa

truth = data.coffee()[40:340, 150:450]
g = np.uint8(np.random.default_rng(0).normal(truth, 30).round().clip(0, 255))

f = hsa.restore(g)

panels = {"sigma 30": g, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(np.clip(image / 255, 0, 1))
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
