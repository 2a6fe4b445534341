"""The potentials and the schedule of each built-in prior, fitted for the lowest error of the chain's mean."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

import hsa
from hsa._base.checks import Array
from hsa._base.seeds import make_seed
from hsa._data.normalised import NormalisedData, normalise_observation
from hsa._data.observation import build_observation
from hsa._pipeline.denoising_plan import plan_chains
from hsa._solvers.chain_mean import average_chains
from hsa.priors._schedule import MIN_SWEEP_COUNT
from training.config import Config, TimeLimitError
from training.datasets.source import LUMA, SPLITS, ImageSource, Split
from training.datasets.synthetic_images import generate_scene
from training.models.gauss_newton import Objective, minimise_gauss_newton
from training.sampling import Rng, sample_gaussian_field
from training.storage import Parameters
from training.tasks.base import Models, Rows, Snapshot, Task, TrainingRun

UNBOUNDED_REACH = 80  # A potential with this cutoff is not truncated, and its cutoff is not fitted.
# The initial (weight, core, reach) of each clique.
INITIAL_CLIQUES: dict[str, dict[str, tuple[float, float, float]]] = {
    "hard_edges": {
        "axis": (0.72, 0.19, 5.2), "diagonal": (0.107, 0.036, 2.7), "three": (0.035, 0.02, 0.69),
        "five": (0.019, 0.012, 0.45),
    },
    "soft_edges": {"axis": (0.36, 0.3, 12), "diagonal": (0.06, 0.28, 23), "four": (0.06, 0.04, 0.29)},
    "depth": {"axis": (0.38, 0.15, 18), "diagonal": (0.39, 0.83, 3.2), "four": (0.056, 0.024, 0.24)},
    "graphics": {
        "axis": (0.1, 0.29, 6.3), "diagonal": (0.03, 0.058, 0.45), "second": (0.13, 0.5, 11),
        "mixed": (0.41, 1.3, 30), "four": (0.04, 0.047, 2),
    },
    "photo": {
        "axis": (0.023, 0.14, 80), "wide_second": (0.014, 0.13, 80), "diagonal_second": (0.01, 0.175, 80),
        "cosine_10": (0.024, 0.055, 80), "cosine_20": (0.053, 0.12, 80), "cosine_11": (0.03, 0.105, 80),
        "cosine_21": (0.075, 0.145, 80), "cosine_22": (0.082, 0.23, 80),
    },
    "smooth": {
        "axis": (0.03, 0.1, 80), "second": (0.15, 0.15, 80), "mixed": (0.15, 0.15, 80), "wide_second": (0.06, 0.2, 80),
        "diagonal_second": (0.06, 0.2, 80),
    },
}  # fmt: skip
CLIQUE_KEYS = ("weight", "core", "reach")
FIXED_SCHEDULE_KEYS = ("pattern", "sweeps", "before_network")  # The time budget sets the sweep counts.
FITTED_SCHEDULE_KEYS = ("burn", "start", "middle", "end", "soft", "firm", "damping", "heat", "width")
INITIAL_SCHEDULES = {
    "hard_edges": ("CR", 56, 28, 0.51, 0.008, 0.0025, 0.44, 24, 3.6, 0.65, 3.1),
    "soft_edges": ("CCR", 52, 24, 0.38, 0.088, 0.055, 0.13, 6.3, 1.6, 0.63, 1),
    "depth": ("CCN", 84, 30, 0.47, 0.25, 0.03, 0.27, 14.5, 1.9, 0.52, 1, 0.048),
    "graphics": ("CCR", 48, 18, 0.52, 0.095, 0.0057, 0.0086, 12.8, 1.15, 0.41, 2.8),
    "photo": ("C", 56, 4, 0.13, 0.09, 0.014, 0.01, 1.7, 1.07, 0.27),
    "smooth": ("C", 32, 8, 0.3, 0.05, 0.01, 0.01, 2.5, 1.2, 0.2),
}
INITIAL_BLURS = {"soft_edges": 0.227, "smooth": 0.22}
# The shortest chain must be cold and over-relaxed to converge at all.
LOW_EFFORT_SCHEDULE = {
    "sweeps": MIN_SWEEP_COUNT,
    "burn": 0.7,
    "start": 0.006,
    "middle": 0.003,
    "end": 0.01,
    "damping": 0.25,
}
INITIAL_FACTORS = {"colour": (2, 0.7, 0.7), "volume": (0.5, 0.8, 1), "signal": (4, 1, 1)}  # On `CLIQUE_KEYS`.
VOLUME_BLURS = {"soft_edges": 0.7, "graphics": 0.4, "photo": 0.9, "smooth": 1.5}
VOLUME_TEXTURE_WIDTHS = {"photo": 1.2, "smooth": 2, "depth": 5}
SIGMAS, MAX_GROUP_COUNT = (10, 25, 50), 6
STAGE_ITERATIONS = {"grey": 6, "low_effort": 12, "colour": 6, "volume": 6, "signal": 6}


class Problem(NamedTuple):
    normalised: NormalisedData
    target: Array


def _add_noise(clean: Array, ndim: int, rng: Rng, spacing: Sequence[float] | None = None) -> Problem:
    """Treat the first axis as independent frames, each scaled to one of `SIGMAS`."""
    sigmas = np.array(SIGMAS)[np.arange(len(clean)) * len(SIGMAS) // len(clean)]
    clean = clean / sigmas.reshape(-1, *[1] * (clean.ndim - 1))
    observation = build_observation(
        (clean + rng.normal(size=clean.shape)).astype(np.float32),
        1,
        channel_axis=-1 if clean.ndim > ndim + 1 else None,
        axes=tuple(range(1, 1 + ndim)),
        spacing=spacing,
    )
    normalised = normalise_observation(observation)
    return Problem(normalised, normalised.normalise(clean).astype(np.float32))


def _compute_log_error(estimate: Array, target: Array) -> tuple[float, Array]:
    """Return the mean log squared error over groups of frames, which is PSNR up to scale, and its residuals."""
    errors = np.moveaxis(estimate - target, 0, 1).reshape(math.gcd(target.shape[1], MAX_GROUP_COUNT), -1)
    mean_squares = (errors**2).mean(1, keepdims=True)
    return float(np.log(mean_squares).mean()), (errors / np.sqrt(mean_squares * errors.size)).ravel()


class PriorTask(Task):
    """Each iteration samples its own data, so this task stores no examples."""

    metric = "mean squared error of the chain's mean on grey images, in dB relative to sigma**2; lower is better"

    def __init__(self, prior: str) -> None:
        self.prior, self.name, self.file_names = prior, f"prior_{prior}", (f"prior_{prior}.json",)

    def generate_example(self, index: int, source: ImageSource, rng: Rng) -> Rows:
        return {}

    def describe_settings(self, config: Config) -> dict[str, Any]:
        iteration_counts = {stage: config.scale_count(count) for stage, count in STAGE_ITERATIONS.items()}
        return {"optimiser": "Gauss-Newton", "iteration_counts": iteration_counts, "scale": config.scale}

    def _generate_volumes(self, step: int, config: Config, rng: Rng) -> Problem:
        shape = (config.scale_count(20, 6) * step, *[config.scale_count(40, 16)] * 2)
        clean = np.stack([hsa.scenes.regions(shape, rng, count=5, slope=0.5) for _ in range(config.scale_count(6))])
        clean = ndimage.gaussian_filter(clean, VOLUME_BLURS.get(self.prior, 0), axes=(1, 2, 3))
        if width := VOLUME_TEXTURE_WIDTHS.get(self.prior):
            clean += 8 * np.stack([sample_gaussian_field(shape, width, rng, 3) for _ in clean])
        return _add_noise(clean[:, ::step], 3, rng, (step, 1, 1))

    def _generate_problems(self, stage: str, source: ImageSource, config: Config, rng: Rng) -> list[Problem]:
        def generate_images(count: int, size: int) -> Array:
            size = config.scale_count(size, 16)
            return np.stack([generate_scene(self.prior, size, source, rng) for _ in range(config.scale_count(count))])

        def convert_to_grey(images: Array) -> Array:
            return images @ LUMA if self.prior in ("photo", "graphics") else images[..., 0]

        match stage:
            case "volume":
                return [self._generate_volumes(step, config, rng) for step in (1, 3)]
            case "colour":
                return [_add_noise(generate_images(12, 72), 2, rng)]
            case "signal":
                return [_add_noise(np.concatenate(convert_to_grey(generate_images(24, 192))[:, ::12]), 1, rng)]
        return [_add_noise(convert_to_grey(generate_images(18, 80 if self.prior == "photo" else 112)), 2, rng)]

    def _make_objective(self, stage: str, split: Split, config: Config, iteration: int) -> Objective:
        rng = np.random.default_rng([config.seed, SPLITS.index(split), list(STAGE_ITERATIONS).index(stage), iteration])
        problems = self._generate_problems(stage, ImageSource(config.image_directory, split), config, rng)

        def evaluate(parameters: Parameters) -> tuple[float, Array]:
            settings = plan_chains(hsa.priors.Tuned(self.prior, parameters), 1)
            errors = [
                _compute_log_error(average_chains(normalised, settings, make_seed(iteration), 1), target)
                for normalised, target in problems
            ]
            return sum(loss for loss, _ in errors), np.concatenate([residuals for _, residuals in errors])

        return evaluate

    def _build_initial_parameters(self) -> Parameters:
        parameters: Parameters = {
            f"{clique}.{key}": value
            for clique, values in INITIAL_CLIQUES[self.prior].items()
            for key, value in zip(CLIQUE_KEYS, values, strict=True)
        }
        schedule = zip(FIXED_SCHEDULE_KEYS + FITTED_SCHEDULE_KEYS, INITIAL_SCHEDULES[self.prior], strict=False)
        parameters |= {f"chain.{key}": value for key, value in schedule}
        return parameters | ({"blur": INITIAL_BLURS[self.prior]} if self.prior in INITIAL_BLURS else {})

    def _fit_stage(self, stage: str, parameters: Parameters, config: Config) -> Parameters:
        """Return the entries that `stage` adds to `parameters` or changes."""
        minimise: Callable[[Parameters, list[str]], Parameters] = functools.partial(
            minimise_gauss_newton,
            make_objective=functools.partial(self._make_objective, stage, "training", config),
            iteration_count=config.scale_count(STAGE_ITERATIONS[stage]),
        )
        if stage in INITIAL_FACTORS:
            factors = {f"{stage}.{key}_factor": x for key, x in zip(CLIQUE_KEYS, INITIAL_FACTORS[stage], strict=True)}
            if stage == "colour":
                factors["colour.chroma"] = 3 if self.prior == "photo" else 1
            if stage == "volume":
                factors["spacing.power"] = 0.7
            return minimise(parameters | factors, list(factors))
        suffixes = (*CLIQUE_KEYS, "blur", *FITTED_SCHEDULE_KEYS)
        keys = [key for key, value in parameters.items() if key.split(".")[-1] in suffixes and value != UNBOUNDED_REACH]
        if stage == "grey":
            return minimise(parameters, keys)
        return {"brief": minimise(parameters | {f"chain.{k}": v for k, v in LOW_EFFORT_SCHEDULE.items()}, keys)}

    def train(self, run: TrainingRun) -> Iterator[Snapshot]:
        state = run.checkpoint.load() or {"stages": [], "parameters": self._build_initial_parameters()}
        for stage in [stage for stage in STAGE_ITERATIONS if stage not in state["stages"]]:
            if run.config.is_past_deadline():
                raise TimeLimitError
            state["parameters"] |= self._fit_stage(stage, state["parameters"], run.config)
            state["stages"].append(stage)
            run.checkpoint.save(state)
        yield {self.file_names[0]: state["parameters"]}, {}

    def validate(self, models: Models, examples: Rows, config: Config) -> dict[str, float]:
        evaluate = self._make_objective("grey", "validation", config, 0)
        return {name: 10 / math.log(10) * evaluate(parameters)[0] for name, parameters in models.items()}


PRIOR_FILES = tuple(f"prior_{name}.json" for name in hsa.priors.NAMES)
