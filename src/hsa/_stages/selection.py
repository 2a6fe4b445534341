"""Select a built-in prior from the noisy data alone."""

from dataclasses import dataclass

from hsa._base.checks import Array
from hsa._data.observation import Observation
from hsa._nn.perceptron import run_perceptron
from hsa._solvers.chain_mean import ChainSettings
from hsa._stages.deconvolution import Deconvolution
from hsa._stages.selection_features import CROP_PIXELS, extract_pilot_features, extract_small_image_features
from hsa.priors import Prior, named

__all__ = ["CROP_PIXELS", "Classification", "CrossValidation", "extract_selection_features", "select_prior"]

# Of a later pilot's prediction error over the first's, which preserves the most detail. Less is sampling error.
MIN_RELATIVE_IMPROVEMENT = 1.5e-4


@dataclass(frozen=True)
class Classification:
    """A perceptron scores each prior from a few crops. Stein's risk estimate would need two full runs of each."""

    model_name: str
    crop_count: int
    pilots: tuple[ChainSettings, ...]  # one for hard and one for soft edges, or none for an image of one crop
    prior_names: tuple[str, ...]  # for each output of the perceptron


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """Each candidate prior briefly deconvolves one crop, and predicts an independent copy of it."""

    crop_shape: tuple[int, ...]
    prior_names: tuple[str, ...]
    pilots: tuple[Deconvolution, ...]  # for each prior

    def __repr__(self) -> str:
        return f"CrossValidation(crop_shape={self.crop_shape}, prior_names={self.prior_names})"


def extract_selection_features(observation: Observation, settings: Classification, threads: int = 1) -> Array:
    if settings.pilots:
        return extract_pilot_features(observation, settings.crop_count, settings.pilots, threads)
    return extract_small_image_features(observation, settings.crop_count)


def select_prior(observation: Observation, settings: Classification | CrossValidation, threads: int) -> Prior:
    if isinstance(settings, Classification):
        index = run_perceptron(settings.model_name, extract_selection_features(observation, settings, threads)).argmax()
    else:
        from hsa._stages.cross_validation import compute_prediction_errors  # on use, which keeps `import hsa` fast

        errors = compute_prediction_errors(observation, settings.crop_shape, settings.pilots, threads)
        errors[1:] *= 1 + MIN_RELATIVE_IMPROVEMENT
        index = errors.argmin()
    return named(settings.prior_names[index])
