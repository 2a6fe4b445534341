"""
Signal
======

A 1-D array is a signal, such as a spectrum or a trace. This one is generated.
"""

import matplotlib.pyplot as plt
import numpy as np

import hsa

t = np.arange(1000)
truth = 6.0 * (t > 200) - 4.0 * (t > 450) + 9 * np.exp(-(((t - 620) / 5) ** 2)) + np.maximum(t - 750, 0) / 50
g = np.random.default_rng(0).normal(truth, 1)

f = hsa.restore(g)

figure, axis = plt.subplots(figsize=(8, 4.3), layout="constrained")
axis.plot(g, ".", color="0.7", label="data")
axis.plot(truth, "k:", label="truth")
axis.plot(f, label="restored")
axis.legend()
plt.show()
