"""Noise models: how likely the data `g` is, given the true intensity.

Every parameter is in the units of `g`. A parameter that may be an array has `g.ndim` dimensions and
broadcasts against `g`, which gives a value per pixel, channel or frame. A parameter may also be an astropy
Quantity or a DataArray, which the model keeps until a call converts it to the unit and the axes of `g`.
"""

import functools
import math
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hsa._base import rice
from hsa._base.checks import Array, is_lazy, validate_float, validate_real_array
from hsa._base.units import UnitKind, convert_numbers, get_unit, is_instance

__all__ = ["Curve", "Gaussian", "Noise", "Poisson", "Rician", "Speckle"]

MAX_OUTLIER_FRACTION = 0.5  # Above it, outliers could be the majority of a neighbourhood.
CONTROL_POINT_PARAMETERS = (
    "spectrum",
    "variation",
)  # arrays of control points along the spatial axes, not pixels
MAX_PRINTED_ENTRIES = 1000  # of an array parameter, in `repr`
# None of these has the axes of `g`.
NON_ARRAY_PARAMETERS = ("clip", "clip_weights", "impulses", "levels", "sigmas", "nodata", "outliers", "mosaic")
UNIT_KINDS: dict[str, UnitKind] = {  # All other parameters are dimensionless.
    **dict.fromkeys(("offset", "levels", "clip", "nodata", "impulses"), "intensity"),
    **dict.fromkeys(("sigma", "read_noise", "sigmas", "row_offsets", "column_offsets"), "difference"),
    "gain": "gain",
}


def has_metadata(name: str, value: Any) -> bool:
    """Whether the parameter `name` has a unit or labelled axes, which are resolved only against the data."""
    if value is None or type(value) in (bool, int, float, np.float64, np.ndarray):  # nearly all are
        return False
    classes = (("xarray", "DataArray"), ("xarray", "Variable"), ("pandas", "DataFrame"), ("pandas", "Series"))
    is_labelled = any(is_instance(value, *labelled_class) for labelled_class in classes) and value.ndim > 0
    return get_unit(value) is not None or (is_labelled and name not in NON_ARRAY_PARAMETERS)


def _strip_metadata(name: str, value: Any) -> Any:
    """Return the numbers of a parameter that `has_metadata`, in its own first unit."""
    if is_lazy(value):
        return value
    if is_instance(value, "pandas", "DataFrame"):
        return value.to_numpy(float, na_value=np.nan)
    unit = get_unit(value)
    return np.asarray(value) if unit is None else convert_numbers(name, value, unit, "intensity", "its first entry")


def _are_parameters_equal(name: str, first: Any, second: Any) -> bool:
    if has_metadata(name, first) or has_metadata(name, second):
        if get_unit(first) != get_unit(second) or type(first) is not type(second):
            return False
        if hasattr(first, "equals"):
            return bool(first.equals(second))
        first, second = _strip_metadata(name, first), _strip_metadata(name, second)
    return np.array_equal(first, second)


def _validate_parameter(name: str, value: ArrayLike, lowest: float = -math.inf, *, strict: bool = False) -> Any:
    """Return `value` as a finite float or array of at least `lowest`. A Dask array is validated block by block."""
    above, at_least = (lowest, None) if strict else (None, lowest)
    if isinstance(value, float):
        return validate_float(name, value, above=above, at_least=at_least)
    array = validate_real_array(name, value)
    if is_lazy(array):
        return array
    array = np.asarray(array)
    if array.size:
        validate_float(name, float(array.max()))
        validate_float(name, float(array.min()), above=above, at_least=at_least)
    return float(array) if array.ndim == 0 else array


def _validate_control_points(name: str, value: Any) -> Array | None:
    if value is None:
        return None
    control_points = _validate_parameter(name, np.asarray(value), 0)
    if np.ndim(control_points) == 0 or control_points.size == 0:
        raise ValueError(f"{name} must be an array with as many dimensions as g, not {value!r}")
    return control_points.astype(np.float64, copy=False)


def _validate_weight(name: str, value: Any) -> float:
    weight = validate_float(name, value, at_least=0)
    if weight > 1:
        raise ValueError(f"{name} must be between 0 and 1, not {weight:g}")
    return weight


def _validate_clip(clip: Any) -> tuple[float, float] | None:
    if clip is None:
        return None
    try:
        low, high = clip
        low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except TypeError, ValueError:
        raise TypeError(f"clip must be a pair of numbers (low, high), not {clip!r}") from None
    if not low < high:
        raise ValueError(f"clip must have low < high, not {clip!r}")
    return low, high


@functools.cache
def _list_parameter_names(model_type: Any) -> tuple[str, ...]:
    return tuple(f.name for f in sorted(fields(model_type), key=lambda f: f.kw_only is True))


@dataclass(frozen=True, eq=False, repr=False)
class Noise:
    """The base class of noise models, whose keywords every model takes. By default the noise is white and uniform.

    The calls accept only the models of this module, and no subclass of them. :doc:`/noise` has the details.

    Parameters
    ----------
    correlation : float or array
        That of adjacent pixels: a short form of a spectrum.
    clip : (float, float), optional
        A value at or past either limit is a bound, not a measurement. Either may be None.
    outliers : float
        The fraction of pixels whose value is unrelated to the signal, such as hot pixels; at most 0.5.
    spectrum : array, optional
        The noise power by frequency, up to a factor: the model's standard deviation remains that of a pixel. Along a
        spatial axis its entries are evenly spaced control points from 0 to 0.5 cycles a pixel, between which its
        logarithm is linear in the squared frequency. Along the channel axis, entry `k` is the power of the component
        ``cos(pi k (c + 0.5) / channels)`` of the channels `c`, each divided by its own standard deviation: noise that
        is identical in three channels has 1, 0, 0.
    variation : array, optional
        Multiplies the standard deviation. Along a spatial axis its entries are evenly spaced control points from the
        first pixel to the last.
    patchy : bool
        Whether the standard deviation may also be piecewise, with sharp borders and noise-free regions, which are
        estimated from the data.
    row_offsets, column_offsets : float or array
        The standard deviations of offsets of whole rows or columns (stripes).
    mosaic : float
        With 1, every other pixel along each axis belongs to one plane, as under a Bayer filter. `hsa.restore` then
        works on each plane, to which `spectrum` refers. Between 0 and 1 it blends that with the result for 0.
    nodata : float, optional
        A value that marks pixels without data. They keep it, and have no influence on the others.
    nodata_weight : float
        Below 1, `hsa.restore` blends that result with the one in which those pixels are measurements.
    impulses : tuple of float
        The values of salt and pepper, such as (0, 255). Pixels that hold one are filled in, unless they form an area or
        a line. Unlike `outliers`, this never rejects a pixel of another value.
    impulse_weight : float
        Below 1, blends the filled value with the data.
    clip_weights : (float, float)
        The fractions of the pixels at each limit that are bounds; the others count as measurements.
    spikes : bool
        Whether a single pixel far beyond its neighbours keeps its value, and has no influence on the others.
    """

    _: KW_ONLY
    correlation: Any = 0.0
    clip: Any = None
    outliers: float = 0.0
    spectrum: Any = None
    variation: Any = None
    patchy: bool = False
    row_offsets: Any = 0.0
    column_offsets: Any = 0.0
    mosaic: float = 0.0
    nodata: float | None = None
    nodata_weight: float = 1.0
    impulses: tuple[float, ...] = ()
    impulse_weight: float = 1.0
    clip_weights: tuple[float, ...] = (1.0, 1.0)
    spikes: bool = False

    def __post_init__(self) -> None:
        containers = {name: value for name, value in self.get_parameters().items() if has_metadata(name, value)}
        self._set_fields(**{name: _strip_metadata(name, value) for name, value in containers.items()})
        self._validate_parameters()
        self._set_fields(**containers)

    def _validate_parameters(self) -> None:
        self._set_fields(correlation=_validate_parameter("correlation", self.correlation, -1, strict=True))
        self._set_fields(clip=_validate_clip(self.clip))
        self._set_fields(outliers=validate_float("outliers", self.outliers, at_least=0))
        if self.outliers > MAX_OUTLIER_FRACTION:
            raise ValueError(
                f"outliers must be a fraction of the pixels, at most {MAX_OUTLIER_FRACTION}, not {self.outliers:g}; "
                "pass a mask if more pixels are invalid"
            )
        if np.asarray(self.correlation >= 1).any():
            raise ValueError(f"correlation must be below 1, not {np.max(self.correlation):g}")
        self._set_fields(
            spectrum=_validate_control_points("spectrum", self.spectrum),
            variation=_validate_control_points("variation", self.variation),
            row_offsets=_validate_parameter("row_offsets", self.row_offsets, 0),
            column_offsets=_validate_parameter("column_offsets", self.column_offsets, 0),
            mosaic=validate_float(
                "mosaic", float(self.mosaic) if isinstance(self.mosaic, bool) else self.mosaic, at_least=0
            ),
            nodata=None if self.nodata is None else validate_float("nodata", self.nodata),
            nodata_weight=_validate_weight("nodata_weight", self.nodata_weight),
            impulses=tuple(validate_float("impulses", value) for value in np.ravel(self.impulses).tolist()),
            impulse_weight=_validate_weight("impulse_weight", self.impulse_weight),
            clip_weights=tuple(_validate_weight("clip_weights", x) for x in np.ravel(self.clip_weights).tolist()),
        )
        if self.spectrum is not None and not self.spectrum.any():
            raise ValueError("spectrum is 0 throughout; for no noise, pass a sigma of 0")
        if self.mosaic > 1:
            raise ValueError(
                f"mosaic must be 1 for a mosaic of period 2, or a blend weight below 1, not {self.mosaic:g}"
            )
        if len(self.clip_weights) != 2:
            raise ValueError(f"clip_weights must be a pair (low, high), not {self.clip_weights!r}")
        for name in ("patchy", "spikes"):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {value!r}")

    def _set_fields(self, **values: Any) -> None:
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def get_parameters(self) -> dict[str, Any]:
        """Return the model's arguments by name, the positional ones first."""
        model_type: Any = type(self)
        return {name: getattr(self, name) for name in _list_parameter_names(model_type)}

    def get_nondefault_parameters(self) -> dict[str, Any]:
        """Return `parameters()` without the keywords that have their default values."""
        defaults = {f.name: f.default for f in fields(self) if f.kw_only}
        return {
            name: value
            for name, value in self.get_parameters().items()
            if name not in defaults or hasattr(value, "ndim") or value != defaults[name]
        }

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            _are_parameters_equal(name, value, getattr(other, name)) for name, value in self.get_parameters().items()
        )

    def __repr__(self) -> str:
        def format_value(value: Any) -> str:
            if hasattr(value, "dims"):
                return f"<DataArray of shape {value.shape} over {value.dims}>"
            if isinstance(value, np.ndarray) and value.size > MAX_PRINTED_ENTRIES:
                return f"<array of shape {value.shape}>"
            if isinstance(value, np.ndarray) and (unit := get_unit(value)) is not None:
                return f"Quantity({np.asarray(value).tolist()!r}, {str(unit)!r})"
            return repr(value.tolist() if isinstance(value, np.ndarray) else value)

        arguments = ", ".join(
            f"{name}={format_value(value)}" for name, value in self.get_nondefault_parameters().items()
        )
        return f"{type(self).__name__}({arguments})"

    @property
    def is_complete(self) -> bool:
        """False if a parameter is None, and so is still to be estimated from the data."""
        return all(getattr(self, f.name) is not None for f in fields(self) if not f.kw_only)

    def _check_complete(self) -> None:
        if not self.is_complete:
            raise ValueError(
                f"{self!r} has a parameter of None, so its standard deviation is undefined; specify a value"
            )

    @property
    def min_intensity(self) -> Any:
        """The lowest intensity that the model allows, or None."""
        return None

    def std(self, level: Any) -> Any:
        """Return the standard deviation of a measurement.

        Parameters
        ----------
        level : float or array
            The true intensity.

        Returns
        -------
        float or array
            In the units of `g`.
        """
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False)
class Gaussian(Noise):
    """Additive Gaussian noise, whose data term is ``(f - g)**2 / (2 sigma**2)``.

    It also takes the keywords of `Noise`.

    Parameters
    ----------
    sigma : float or array
        The standard deviation. Where it is 0 the pixel is fixed.
    """

    sigma: Any

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        self._set_fields(sigma=_validate_parameter("sigma", self.sigma, 0))

    def std(self, level: Any) -> Any:
        return self.sigma


@dataclass(frozen=True, eq=False, repr=False)
class Poisson(Noise):
    """Photon counts: ``g = gain * counts + offset``, plus Gaussian read noise.

    With `n` and `m` the data and the intensity in counts, each shifted by the read noise's variance in counts,
    the data term is ``m - n - n log(m / n)``. That is exact without read noise.

    It also takes the keywords of `Noise`.

    Parameters
    ----------
    gain : float or array
        The increase of `g` for each count.
    offset : float or array
        The value of `g` without counts, and the lowest intensity.
    read_noise : float or array
        The standard deviation of the Gaussian noise.
    """

    gain: Any = 1.0
    offset: Any = 0.0
    read_noise: Any = 0.0

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        self._set_fields(
            gain=_validate_parameter("gain", self.gain, 0, strict=True),
            offset=_validate_parameter("offset", self.offset),
            read_noise=_validate_parameter("read_noise", self.read_noise, 0),
        )

    @property
    def min_intensity(self) -> Any:
        return self.offset

    def counts(self, level: Any) -> Array:
        """Return the intensity `level` in shifted counts, whose variance equals their mean."""
        return (level - self.offset) / self.gain + (self.read_noise / self.gain) ** 2

    def std(self, level: Any) -> Any:
        return self.gain * np.sqrt(self.counts(np.maximum(level, self.offset)))


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Noise):
    """Gaussian noise whose standard deviation is any function of the intensity, as in a depth camera.

    The intensity is estimated once, from a smoothed copy of the data, so the model acts as a sigma map.

    It also takes the keywords of `Noise`.

    Parameters
    ----------
    levels : sequence of float
        Strictly increasing intensities.
    sigmas : sequence of float
        The standard deviation at each. It is linear between them and constant outside.
    factor : float or array
        Multiplies the standard deviation.
    """

    levels: Any
    sigmas: Any
    factor: Any = 1.0

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        levels, sigmas = (
            _validate_parameter("levels", self.levels),
            _validate_parameter("sigmas", self.sigmas, 0, strict=True),
        )
        if np.ndim(levels) != 1 or np.shape(levels) != np.shape(sigmas) or len(levels) == 0:
            raise ValueError("levels and sigmas must be two sequences of one length, not empty")
        if np.any(levels[1:] <= levels[:-1]):
            raise ValueError(f"levels must be strictly increasing, not {np.asarray(levels).tolist()}")
        self._set_fields(
            levels=tuple(map(float, levels)),
            sigmas=tuple(map(float, sigmas)),
            factor=_validate_parameter("factor", self.factor, 0),
        )

    def std(self, level: Any) -> Any:
        return self.factor * np.interp(level, self.levels, self.sigmas)


@dataclass(frozen=True, eq=False, repr=False)
class Rician(Noise):
    """The magnitude of a signal plus complex Gaussian noise, as in MRI.

    The data term is ``(f**2 + g**2) / (2 sigma**2) - log I0(f g / sigma**2)``. Intensities are at least 0.

    It also takes the keywords of `Noise`.

    Parameters
    ----------
    sigma : float or array, optional
        The standard deviation of each component. By default it is estimated.
    """

    sigma: Any = None

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if self.sigma is not None:
            self._set_fields(sigma=_validate_parameter("sigma", self.sigma, 0))

    @property
    def min_intensity(self) -> Any:
        return 0.0

    def std(self, level: Any) -> Any:
        self._check_complete()
        return self.sigma * np.sqrt(rice.compute_variance(np.abs(level) / np.where(self.sigma > 0, self.sigma, 1)))


@dataclass(frozen=True, eq=False, repr=False)
class Speckle(Noise):
    """An intensity times a Gamma deviate of mean 1, as in radar and ultrasound.

    The data term is ``looks * (g / f - 1 - log(g / f))``. Intensities are positive. Square an amplitude image first.

    It also takes the keywords of `Noise`.

    Parameters
    ----------
    looks : float or array, optional
        The shape parameter of the Gamma distribution. By default it is estimated.
    """

    looks: Any = None

    def _validate_parameters(self) -> None:
        super()._validate_parameters()
        if self.looks is not None:
            self._set_fields(looks=_validate_parameter("looks", self.looks, 0, strict=True))

    @property
    def min_intensity(self) -> Any:
        return 0.0

    def std(self, level: Any) -> Any:
        self._check_complete()
        return np.maximum(level, 0) / np.sqrt(self.looks)
