"""
Motion blur
===========

``psf`` is the :doc:`blur to undo </deconvolution>`. The border needs no padding. The image is scikit-image's
``camera`` (CC0, Lav Varshney).
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import ndimage
from skimage import data

import hsa

psf = np.eye(11) / 11
blurred = ndimage.convolve(data.camera().astype(float), psf)[60:316, 140:396]
g = np.random.default_rng(0).normal(blurred, 2)

f = hsa.restore(g, psf=psf)

panels = {"shaken": g, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=255)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
