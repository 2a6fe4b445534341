"""The values that each release pickled. `make.py` builds them with that release, and the tests with this one."""

import math
from pathlib import Path

import numpy as np

from hsa import acceptance, generators, noise, priors

STORED_DIRECTORY = Path(__file__).resolve().with_name("stored")
VERSIONS = ("0.1", "0.2")
SHAPE = (24, 8)  # of the image that the noise models describe


def build_noise_models(version):
    models = {
        "gaussian": noise.Gaussian(5, correlation=0.25, clip=(0, 255)),
        "sigma map": noise.Gaussian(np.arange(1.0, 9)[None]),
        "poisson": noise.Poisson(2, 10, 1.5),
        "curve": noise.Curve([0, 100], [2, 8], 1.5),
    }
    if version == "0.1":
        return models
    # `correlation` is an alternative to `spectrum`, so other models cover it.
    keywords = {
        "spectrum": [[3, 1], [2, 0.5]], "variation": [[1, 2, 1]], "patchy": True, "row_offsets": 2,
        "column_offsets": 1, "mosaic": 0.5, "nodata": 0, "impulses": (1, 255), "outliers": 0.01, "clip": (None, 255),
    }  # fmt: skip
    return models | {
        "gaussian, all keywords": noise.Gaussian(5, **keywords),
        "poisson, all keywords": noise.Poisson(2, 10, 1.5, **keywords),
        "curve, all keywords": noise.Curve([0, 100], [2, 8], 1.5, **keywords),
        "rician, all keywords": noise.Rician(5, **keywords),
        "speckle, all keywords": noise.Speckle(16, **keywords),
        "rician, no sigma": noise.Rician(correlation=0.1),
        "speckle, no looks": noise.Speckle(correlation=0.1),
    }


def build_priors(version):
    well = priors.Well(5, 3)
    composite = priors.InSigmas(priors.LogWell(0.5, 0.3, 4)) + priors.Cliques(well, [1, -2, 1])
    values = {
        "shipped": priors.named("smooth"),
        "pairs": priors.named("pairs"),
        "built": priors.Blurred(composite, 0.1),
        "pairwise": priors.Pairwise(np.abs),
    }
    if version == "0.1":
        return values
    return values | {name: priors.named(name) for name in priors.NAMES} | {"sum": priors.named("depth") + well}


def build_generators(version):
    mix = generators.Mix(
        generators.Likelihood(4), generators.Uniform(0, 99), generators.RandomWalk(), generators.Neighbour(2),
        generators.Reflect(), generators.Conditional(1.5),
    )  # fmt: skip
    return {"mix": mix, "custom": generators.Custom(max)}


def build_acceptance_rules(version):
    rules = {"barker": acceptance.barker}
    if version == "0.1":
        return rules
    return rules | {"metropolis": acceptance.metropolis, "family": acceptance.Family(math.erfc)}
