"""What a deconvolution learns from the data before it iterates, whatever the prior."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hsa._base.checks import Array
from hsa._data.blur import Blur
from hsa._data.normalised import NormalisedData
from hsa._solvers.background import estimate_background
from hsa._solvers.point_sources import PointSources, fit_point_sources
from hsa._solvers.psf_error import estimate_psf_error
from hsa._solvers.psf_scale import correct_psf_scale


class Problem(NamedTuple):
    normalised: NormalisedData
    blur: Blur
    lower_bound: Array  # of the padded image without the points
    points: PointSources
    psf_error: Array  # the standard deviation that it adds to the data


def build_problem(normalised: NormalisedData) -> Problem:
    psf = correct_psf_scale(normalised)
    normalised, blur = replace(normalised, psf=psf), Blur(psf, normalised.data)
    background, zero = estimate_background(normalised, blur.area), np.zeros((), normalised.data.dtype)
    points = fit_point_sources(normalised, blur, background.weight) or PointSources(zero, zero, normalised.start)
    psf_error = estimate_psf_error(normalised, points.remainder, blur)
    return Problem(normalised, blur, blur.pad_edges(background.lower_bound), points, psf_error)
