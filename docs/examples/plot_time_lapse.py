"""
Time-lapse in xarray
====================

A ``DataArray`` keeps its coordinates, and its time dimension is :doc:`the series axis </series>` by default. The
cells are generated, and each has its own transient.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import hsa

rng = np.random.default_rng(0)
t, y, x = np.ogrid[:40, :64, :64]
rate = np.full((40, 64, 64), 3.0)
for onset, row, column in [(12, 20, 20), (5, 44, 26), (22, 30, 46)]:
    rate += (3 + 12 * (t >= onset) * np.exp((onset - t) / 6)) * (np.hypot(y - row, x - column) < 7)
g = xr.DataArray(rng.poisson(rate), {"time": np.arange(40) / 10}, ("time", "y", "x"))

f = hsa.restore(g, noise=hsa.noise.Poisson())

figure, axes = plt.subplots(1, 3, figsize=(10, 3.7), layout="constrained")
for axis, (title, movie) in zip(axes, {"one frame": g, "restored": f}.items(), strict=False):
    axis.imshow(movie[14], cmap="gray", vmin=0, vmax=18)
    axis.set(title=title, xticks=[], yticks=[])
    axes[2].plot(movie.time, movie[:, 20, 20])
axes[2].plot(g.time, rate[:, 20, 20], "k:")
axes[2].set(title="one pixel", xlabel="seconds")
axes[2].legend(["data", "restored", "truth"])
plt.show()
