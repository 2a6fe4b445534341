"""
MRI magnitude
=============

A magnitude image is too bright where it is dark. `hsa.noise.Rician` removes that bias, and estimates sigma if you
give none. The image is the Shepp-Logan phantom.
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import hsa

rng = np.random.default_rng(0)
truth = 255 * data.shepp_logan_phantom()[::2, ::2]
g = np.hypot(rng.normal(truth, 20), rng.normal(0, 20, truth.shape))

f = hsa.restore(g, noise=hsa.noise.Rician())
print(f"mean of the empty background: {g[truth == 0].mean():.1f} before, {f[truth == 0].mean():.1f} after")

panels = {"magnitude": g, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=130)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
