"""Data terms: the likelihood of each noise model, on plain arrays."""

from typing import Any

from hsa._likelihood.base import DataTerm, Measurements, WorkingResponse
from hsa._likelihood.gaussian import CurveTerm, GaussianTerm
from hsa._likelihood.poisson import PoissonTerm
from hsa._likelihood.rician import RicianTerm
from hsa._likelihood.speckle import SpeckleTerm
from hsa.noise import Curve, Gaussian, Noise, Poisson, Rician, Speckle

__all__ = ["DataTerm", "GaussianTerm", "Measurements", "WorkingResponse", "make_data_term"]

TERMS: dict[type, type[DataTerm]] = {
    Gaussian: GaussianTerm,
    Curve: CurveTerm,
    Poisson: PoissonTerm,
    Rician: RicianTerm,
    Speckle: SpeckleTerm,
}


def make_data_term(noise: Any) -> DataTerm:
    """Return the data term of `noise`. A subclass raises TypeError, as the compiled sweep cannot run its overrides."""
    if type(noise) in TERMS:
        return TERMS[type(noise)](noise)
    name = type(noise).__name__
    if isinstance(noise, Noise):
        raise TypeError(
            f"noise must be one of hsa.noise's own models, not the subclass {name}, whose likelihood is unknown; "
            "for a standard deviation that depends on the intensity, pass hsa.noise.Curve(levels, sigmas)"
        )
    raise TypeError(f"noise must be a model from hsa.noise, not {name}; a number goes in sigma")
