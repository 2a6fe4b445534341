"""One restoration of a layer: its inputs, the call of `hsa` and the layers that result."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np
import psutil
from napari.utils.transforms import CompositeAffine

import hsa
from hsa._base.checks import Array
from hsa._base.progress import Progress
from hsa.napari._axes import Window

LayerArguments = tuple[Array, dict[str, Any]]  # of `add_image`

RGB_CHANNEL_COUNT = 3  # A fourth channel is alpha, which is copied.
DISPLAY_PERCENTILE = 99.5
DISPLAY_SAMPLE_COUNT = 2**16


class Request(NamedTuple):
    window: Window
    is_preview: bool


class Result(NamedTuple):
    layers: list[LayerArguments]  # from bottom to top
    is_preview: bool


def _compute_display_limit(image: Array) -> float:
    """Return a positive magnitude that few finite pixels of `image` exceed."""
    sample = np.abs(image.flat[np.random.default_rng(0).integers(image.size, size=DISPLAY_SAMPLE_COUNT)])
    sample = sample[np.isfinite(sample) & (sample > 0)]
    return float(np.percentile(sample, DISPLAY_PERCENTILE)) if sample.size else 1.0


class Job:
    """It copies what it needs from `layer` on construction, so `run` may be iterated in any thread."""

    def __init__(self, layer: Any, arguments: dict[str, Any], has_uncertainty: bool) -> None:
        self.data = layer.data[0] if layer.multiscale else layer.data
        self.name, self.is_rgb = layer.name, layer.rgb
        self.arguments, self.has_uncertainty = arguments, has_uncertainty
        self.transform = {name: np.array(getattr(layer, name)) for name in ("scale", "translate", "rotate", "shear")}
        self.geometry = {
            "affine": layer.affine.affine_matrix.copy(),
            "axis_labels": layer.axis_labels,
            "units": layer.units,
            "rgb": layer.rgb,
            "multiscale": False,
        }
        self.display = {"contrast_limits": tuple(layer.contrast_limits), "gamma": layer.gamma}
        if not layer.rgb:
            self.display["colormap"] = layer.colormap.model_dump()
        self.whole_window = tuple(slice(0, length) for length in self.data.shape[: layer.ndim])
        self.completed_fraction = 0.0

    def run(self, requests: Sequence[Request], is_cancelled: Callable[[], bool]) -> Iterator[Result]:
        """Yield the result of each request. `is_cancelled` is polled at each report of progress."""

        def report_progress(fraction: float) -> None:
            if is_cancelled():
                raise CancelledError
            self.completed_fraction = fraction

        with contextlib.suppress(CancelledError):
            for request in requests:
                report_progress(0)
                yield Result(self._restore_window(request, report_progress), request.is_preview)

    def _read_window(self, window: Window) -> Array:
        """The size is checked first, as reading a Dask or Zarr array that does not fit would terminate the viewer."""
        sample_count = math.prod([part.stop - part.start for part in window] + list(self.data.shape[len(window) :]))
        result_itemsize = np.result_type(self.data.dtype, np.float32).itemsize
        required_bytes = sample_count * result_itemsize * (3 + self.has_uncertainty)  # the data, and each result
        if required_bytes > psutil.virtual_memory().available:
            raise MemoryError(
                f"restoring {self.name!r} needs {required_bytes / 1e9:,.1f} GB, more than the available memory; "
                "use Preview here, and the command `hsa restore` on a Zarr store for the whole array"
            )
        return np.asanyarray(self.data[window])

    def _restore_window(self, request: Request, progress: Progress) -> list[LayerArguments]:
        data = self._read_window(request.window)
        g = data[..., :RGB_CHANNEL_COUNT] if self.is_rgb else data
        if self.has_uncertainty and not request.is_preview:
            posterior = hsa.posterior(g, samples=0, progress=progress, **self.arguments)
            f, std = posterior.mean, np.ma.filled(posterior.std, np.nan)
        else:
            f, std = hsa.restore(g, progress=progress, **self.arguments), None
        restored = np.ma.filled(f, np.nan)
        if g.shape != data.shape:
            restored = np.concatenate([restored, data[..., RGB_CHANNEL_COUNT:]], axis=-1, dtype=restored.dtype)
        origin = CompositeAffine(**self.transform)([part.start for part in request.window])
        geometry = self.geometry | self.transform | {"translate": origin}
        if request.is_preview:
            return [(restored, geometry | self.display | {"name": f"{self.name} preview"})]
        residual = np.ma.filled(g - f, np.nan)
        limit = _compute_display_limit(residual)
        hidden = geometry | {"visible": False}
        layers = [(residual, hidden | {"name": f"{self.name} residual", "contrast_limits": (-limit, limit)})]
        if std is not None:
            limits = (0, _compute_display_limit(std))
            layers.append((std, hidden | {"name": f"{self.name} uncertainty", "contrast_limits": limits}))
        return [*layers, (restored, geometry | self.display | {"name": f"{self.name} restored"})]
