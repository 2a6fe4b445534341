"""
Astronomy, with real noise
==========================

No noise is added here. `hsa.estimate_noise` returns the :doc:`noise model </noise>` that `hsa.restore` would use. The
residual shows what was removed. The image is a part of the Hubble eXtreme Deep Field (NASA, public domain).
"""

import matplotlib.pyplot as plt
import numpy as np
from skimage import data

import hsa

g = data.hubble_deep_field()[300:500, 400:600]

noise = hsa.estimate_noise(g)
f = hsa.restore(g, noise=noise)

panels = {"data": g, "restored": f, "residual": g - f + 40}
figure, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(np.clip(image / 80, 0, 1))
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
