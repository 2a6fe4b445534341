"""
Larger than memory
==================

A Dask array gives a lazy result, of which only the blocks that you ask for are computed: see :doc:`/large-data`. This
generated array has 16,384 pixels a side, and is never held whole.
"""

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np

import hsa

tile = da.from_array(np.float32(hsa.scenes.regions((512, 512))))
truth = da.tile(tile, (32, 32))
g = truth + 30 * da.random.default_rng(0).standard_normal(truth.shape, chunks=512, dtype=np.float32)

f = hsa.restore(g, 30, prior="hard_edges")
region = np.s_[8300:8600, 8300:8600]

panels = {"a region of the data": g[region].compute(), "restored": f[region].compute()}
figure, axes = plt.subplots(1, 2, figsize=(8, 4.3), layout="constrained")
for axis, (title, image) in zip(axes, panels.items(), strict=True):
    axis.imshow(image, cmap="gray", vmin=0, vmax=255)
    axis.set(title=title, xticks=[], yticks=[])
plt.show()
