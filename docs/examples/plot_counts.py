"""
Photon counts
=============

Under `hsa.noise.Poisson`, the result is not negative and keeps the total of the data. The scene is generated.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

rate = hsa.scenes.demo() / 75
counts = np.random.default_rng(0).poisson(rate)

f = hsa.restore(counts, noise=hsa.noise.Poisson())
print(f"{counts.sum()} photons before, {f.sum():.0f} after")

panels = {"3 counts at the peak": counts, "restored": f}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=3.5)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
