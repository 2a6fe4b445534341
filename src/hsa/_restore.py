"""The public calls that restore an image or describe it."""

import warnings
from typing import Any

import numpy as np

from hsa._base.errors import Argument, ArgumentError
from hsa._base.progress import report_progress
from hsa._base.seeds import make_seed
from hsa._data.complex_arrays import check_real_array, is_complex_array, join_complex, split_complex
from hsa._data.containers import wrap_result
from hsa._data.observation import build_observation
from hsa._data.side_inputs import attach_noise_unit
from hsa._pipeline.arguments import (
    check_result_fits,
    has_lazy_array,
    parse_prior,
    resolve_noise_model,
    resolve_prior,
    validate_bool,
    validate_effort,
    validate_series_axis,
    validate_strength,
)
from hsa._pipeline.plan import Options
from hsa._platform import runtime
from hsa._platform.memory import translate_loader_errors
from hsa._tiling.sample import is_sampled_series, resolve_call, sample_observation
from hsa._tiling.threads import restore_in_memory
from hsa.noise import Noise
from hsa.priors import Prior


@translate_loader_errors()
def restore(
    g: Any,
    sigma: Any = None,
    *,
    psf: Any = None,
    noise: Noise | None = None,
    prior: str | Prior = "auto",
    strength: float = 1.0,
    estimate: str = "mean",
    effort: float = 1.0,
    mask: Any = None,
    fill: bool = False,
    channel_axis: int | str | None = "auto",
    series_axis: int | str | None = "auto",
    axes: Any = None,
    spacing: Any = None,
    init: Any = None,
    rng: Any = 0,
    workers: int | None = None,
    progress: Any = None,
) -> Any:
    """Remove the noise, and a known blur, from a signal, an image or a volume.

    A Markov chain is annealed under the energy::

        U(f) = -log p(g | f) + sum over cliques of potential(filter * f)

    whose first term is `sum((f - g)**2) / (2 * sigma**2)` for Gaussian noise, and its states are averaged. Under a
    built-in prior, a trained network then corrects an image or a volume, and the part of the residual that noise
    cannot explain is restored.

    Parameters
    ----------
    g : array_like
        Data of any real type and layout, which is never written to. NaN marks a missing pixel, and infinity is an
        error. Masked, Dask, xarray and astropy input :doc:`comes back as such </containers>`; with a Dask array nothing
        is computed until the result is. A complex array gives a complex result, whose parts share their edges.
    sigma : float or array, optional
        The standard deviation of white noise, in the units of `g`; for complex data, that of each part. An array has
        ``g.ndim`` dimensions and broadcasts. Where it is 0 the pixel is kept. By default the noise is
        :doc:`estimated </noise>`.
    psf : array, optional
        The point spread function :doc:`to undo </deconvolution>`, with one dimension for each spatial axis, in their
        order in `g`. With ``g.ndim`` dimensions it has the axis order of `g`, and broadcasts along the axes that are
        not spatial, which gives each channel or frame its own. Each psf is divided by its sum, which must be positive,
        and is centred at ``shape // 2``. A single pixel at the centre is bitwise identical to no psf.
    noise : hsa.noise.Noise, optional
        A noise model, in place of `sigma`.
    prior : str or hsa.priors.Prior
        "auto", one of `hsa.priors.NAMES`, or a prior. "auto" selects one from the data, once for all frames and blocks.
    strength : float
        Multiplies the noise level, by 1e-100 to 1e100: above 1 smooths more.
    estimate : {"mean", "map"}
        The chain's average, which has the lowest error, or the state of lowest energy.
    effort : float
        Scales the work, up to 10,000. Below 1 the chain is shorter and the network smaller; above, similar patches are
        compared in any image, and several passes are averaged. :doc:`/architecture` has the steps.
    mask : array of bool, optional
        True marks a missing pixel, as NaN and a masked array's mask do.
    fill : bool
        Inpaint missing pixels. Otherwise they come back as NaN.
    channel_axis : int, str, None or "auto"
        The axis of channels that share their edges. For a 3-D array without `axes`, "auto" takes a last axis of 2 to 4
        entries as colour, rejects a first axis of 2 to 4 as ambiguous, and takes the rest as volumes.
    series_axis : int, str, None or "auto"
        The axis along which :doc:`frames or bands show the same scene </series>`, which may move. It is neither spatial
        nor the channel axis. Without `axes`, the other axes are read as those of an array without it, so
        ``(T, H, W, 3)`` is a colour video. None keeps frames independent, and so does "auto" unless `g` is a DataArray
        with a spectral or time dimension.
    axes : sequence of int or str, optional
        The 1 to 3 spatial axes, by default all the rest. Along any axis without a role, images are independent. A
        DataFrame needs it. Here and above, a string names a dimension of a DataArray.
    spacing : sequence of float, optional
        The pixel size along each spatial axis; only ratios matter. If they are equal, as by default, a volume whose
        detail changes much faster along one axis is given a larger spacing there.
    init : array, optional
        The starting state; by default and where it is NaN, `g`.
    rng : seed or numpy.random.Generator
        Anything that `numpy.random.default_rng` takes.
    workers : int, optional
        The number of threads, by default the cores that this process may use.
    progress : bool or callable, optional
        True for a bar (extra ``progress``), or a function of the fraction done. An exception that it raises ends the
        call.

    Returns
    -------
    array
        In the shape and units of `g`: float32 for float16, float32 and integers of up to 16 bits, else float64.

    See Also
    --------
    posterior : The same result with its uncertainty.
    estimate_noise, choose_prior : The two automatic choices, to inspect or reuse.

    Notes
    -----
    Within one version, a seed gives bitwise identical results for any `workers`, instruction set and memory layout.
    Results may change between versions, and between x86-64 and Arm, where NumPy's FFT rounds differently.

    The sweep runs in float32 while the data spans under 8,192 sigma about its median, and in float64 beyond. A span of
    more than 1e150 sigma is rejected.

    References
    ----------
    G. Bilbro, "Efficient generators in simulated annealing", report TR-91/12, 1991.

    G. Kesidis and E. Wong, "Optimal acceptance probability for simulated annealing", 1990.

    Examples
    --------
    >>> import numpy as np, hsa
    >>> truth = hsa.scenes.demo()
    >>> g = truth + 20 * np.random.default_rng(0).normal(size=truth.shape)
    >>> hsa.scenes.psnr(hsa.restore(g, 20), truth) > hsa.scenes.psnr(g, truth) + 15
    True
    """
    if estimate not in ("mean", "map"):
        raise ValueError(f'estimate must be "mean" or "map", not {estimate!r}')
    strength, effort = validate_strength(strength), validate_effort(effort)
    fill, seed, threads = validate_bool("fill", fill), make_seed(rng), runtime.resolve_thread_count(workers)
    options = Options(parse_prior(prior), seed, effort, strength, estimate, fill, threads)
    check_result_fits(g)
    series_axis = validate_series_axis(series_axis, psf, options.prior, estimate)
    real = g.real if is_complex_array(g) else g
    observation = build_observation(real, sigma, noise, mask, channel_axis, axes, spacing, init, psf, series_axis)
    rotation = None
    if real is not g:
        observation, rotation = split_complex(observation, g, sample_observation)
    if estimate == "map" and psf is not None:
        raise ArgumentError(
            Argument("estimate", "map"), " cannot undo a blur: leave out either it or ", Argument("psf")
        )
    if has_lazy_array(observation):
        from hsa._tiling.dask import restore_lazily

        if progress:
            warnings.warn("progress is ignored for a Dask array; use Dask's own progress bar", stacklevel=3)
        result = restore_lazily(observation, options, workers)
    else:
        with report_progress(progress) as report:
            if observation.g.size == 0:
                result = np.empty(observation.g.shape, observation.result_dtype)
            else:
                result = restore_in_memory(*resolve_call(observation, options), report)
    return wrap_result(g, result if rotation is None else join_complex(result, rotation))


@translate_loader_errors()
def estimate_noise(
    g: Any,
    *,
    psf: Any = None,
    mask: Any = None,
    channel_axis: int | str | None = "auto",
    series_axis: int | str | None = "auto",
    axes: Any = None,
    spacing: Any = None,
) -> Noise:
    """Return the noise model that `restore` uses by default: its level, growth with the signal and correlation.

    Parameters
    ----------
    g : array_like
        As in `restore`, but real. Of a Dask array, only a sample is computed.
    psf : array, optional
        It is only validated.
    mask, channel_axis, series_axis, axes, spacing
        As in `restore`.

    Returns
    -------
    hsa.noise.Noise
        A model to print, store or pass back as ``noise``. :doc:`/noise` says how it is estimated, and where it errs.
    """
    check_real_array(g, "estimate_noise")
    series_axis = validate_series_axis(series_axis, psf)
    observation = build_observation(g, None, None, mask, channel_axis, axes, spacing, None, psf, series_axis)
    if has_lazy_array(observation):
        from hsa._tiling.dask import estimate_sampled_noise

        return attach_noise_unit(estimate_sampled_noise(observation), g)
    return attach_noise_unit(resolve_noise_model(observation).noise, g)


@translate_loader_errors()
def choose_prior(
    g: Any,
    sigma: Any = None,
    *,
    psf: Any = None,
    noise: Noise | None = None,
    effort: float = 1.0,
    mask: Any = None,
    channel_axis: int | str | None = "auto",
    series_axis: int | str | None = "auto",
    axes: Any = None,
    spacing: Any = None,
    workers: int | None = None,
) -> Prior:
    """Return the prior that ``prior="auto"`` selects for `g`.

    Parameters
    ----------
    g : array_like
        As in `restore`. Of a Dask array, only a sample is computed.
    sigma, psf, noise, effort, mask, channel_axis, series_axis, axes, spacing, workers
        As in `restore`.

    Returns
    -------
    hsa.priors.Prior
        A built-in prior. Passing it as ``prior`` with any image skips the selection.
    """
    effort, threads = validate_effort(effort), runtime.resolve_thread_count(workers)
    series_axis = validate_series_axis(series_axis, psf)
    real = g.real if is_complex_array(g) else g
    observation = build_observation(real, sigma, noise, mask, channel_axis, axes, spacing, None, psf, series_axis)
    if real is not g:
        observation = split_complex(observation, g, sample_observation)[0]
    if has_lazy_array(observation):
        from hsa._tiling.dask import load_sample

        observation = load_sample(observation)
    elif is_sampled_series(observation):
        observation = sample_observation(observation)
    return resolve_prior("auto", resolve_noise_model(observation), effort, threads)
