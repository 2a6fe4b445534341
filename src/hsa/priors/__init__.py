"""Priors: how likely a restoration is before any data.

A potential by itself is a prior on the differences `x` between each pixel and its 8 neighbours (2 in a signal,
18 in a volume). `Cliques` puts one on other filters, `+` adds priors, `InSigmas` makes one free of units, and
`Blurred` models soft edges. `named` gives the built-in priors, whose names are `NAMES`.

Between colours, `x` is the root mean square of the channels' differences, so that they share their edges,
and a potential counts once for each channel.
"""

from ._parts import Blurred, Cliques, InSigmas, LogWell, Pairwise, Potential, Prior, Sum, Well
from ._shipped import NAMES, Tuned, named

__all__ = [
    "NAMES", "Blurred", "Cliques", "InSigmas", "LogWell", "Pairwise", "Potential", "Prior", "Sum", "Tuned", "Well",
    "named",
]  # fmt: skip
