"""Restore one image of a file and convert it to the output type, and compute its map of standard deviations."""

import math
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import hsa
from hsa._base.checks import Array, is_lazy
from hsa._base.progress import Progress, split_progress

from ..files import FileError, Image
from ..files.image_file import cast_nodata, get_dtype_limits
from .channel_groups import ChannelGroup, find_transparent
from .resolved_inputs import ResolvedInputs
from .values import cast_saturating, check_nan_fits, encode_result, find_nearest_unreserved

_MAX_SATURATED_FRACTION = 0.01  # of the pixels
_NOISE_MARGIN_SIGMAS = 3  # Noise does not explain a value that is further than this outside the range of a type.


@dataclass(frozen=True)
class Task:
    """One image with its channel groups, and the type and scaling of its result."""

    image: Image
    groups: list[ChannelGroup]
    dtype: np.dtype[Any]
    unpacks: bool  # The result holds the quantity, where the file held scaled numbers.

    @property
    def input_image(self) -> Image:
        """The noisy image in the units of the result."""
        return self.image.apply_scaling() if self.unpacks else self.image

    def convert_to_result_units(self, intensities: Any) -> Any:
        scaling = self.image.scaling
        if scaling is None or scaling.implicit == self.unpacks:
            return intensities
        return scaling.unpack(intensities) if self.unpacks else scaling.pack(intensities)


def plan_task(image: Image, groups: list[ChannelGroup], flags: Namespace, can_scale: bool) -> Task:
    """Choose the result's type and scaling. `can_scale` is whether the output takes scaled numbers as they are."""
    scaling, dtype = image.scaling, np.dtype(flags.dtype or image.data.dtype)
    if scaling is None or (can_scale and (dtype == image.data.dtype or dtype.kind in scaling.kinds)):
        return Task(image, groups, dtype, unpacks=False)
    return Task(image, groups, np.dtype(flags.dtype or scaling.get_float_type(dtype)), unpacks=True)


def build_result_template(task: Task, flags: Namespace) -> Image:
    """Return the metadata of the result with placeholder pixels, which suffices to check that it can be written."""
    image, dtype = task.input_image, task.dtype
    image = replace(image, missing=None) if flags.fill else image
    if dtype == image.data.dtype:
        return image
    nodata_values = [nodata.item() for nodata in image.nodata_values]
    for nodata in nodata_values:
        if (typed_value := cast_nodata(nodata, dtype)) is None or typed_value.item() != nodata:
            raise FileError(f"--dtype {dtype} cannot hold the no-data value {nodata}")
    if not nodata_values and not flags.fill and not is_lazy(image.data):
        check_nan_fits(image.data, dtype)
    if nodata_values:
        image = replace(image, nodata=nodata_values[0], extra_nodata=tuple(nodata_values[1:]))
    return replace(image, data=np.broadcast_to(np.zeros((), dtype), image.data.shape), max_value=None, bilevel=False)


def check_saturation(task: Task, resolved_inputs: list[ResolvedInputs]) -> None:
    """Raise if the range of `task.dtype` would clip the signal, and not only the tails of the noise."""
    data, (low, high) = task.input_image.data, get_dtype_limits(task.dtype)
    if np.can_cast(data.dtype, task.dtype):
        return
    zero, sigma = (
        task.convert_to_result_units(np.array(intensity))
        for intensity in (0.0, max(resolved.sigma for resolved in resolved_inputs))
    )
    noise_margin = _NOISE_MARGIN_SIGMAS * float(np.abs(sigma - zero).max()) + 0.5
    for group in task.groups:
        values, margin = data[group.index], 0.5 if group.axes is None else noise_margin
        is_valid = np.isfinite(values) & ~group.maps.get("mask", np.False_)
        is_saturated = is_valid & ((values < np.float64(low - margin)) | (values > np.float64(high + margin)))
        if (fraction := float(is_saturated.sum() / np.maximum(is_valid.sum(), 1))) > _MAX_SATURATED_FRACTION:
            subject = "alpha" if group.axes is None else "pixels"
            raise FileError(
                f"--dtype {task.dtype} would saturate {fraction:.1%} of its {subject}, "
                f"as it holds {low:g} to {high:g} and values are never rescaled: choose a wider type"
            )


class Result(NamedTuple):
    """The restoration of one channel group."""

    intensities: Any
    std: Any  # None without `--uncertainty`


def list_estimates(estimate: str, with_std: bool) -> list[str]:
    """Return the estimates to compute. "posterior" gives both the mean and the standard deviation."""
    return [estimate] * (not with_std or estimate == "map") + ["posterior"] * with_std


def restore_groups(
    resolved_inputs: list[ResolvedInputs], progress: Progress, estimate: str, with_std: bool
) -> list[Result]:
    """Restore each channel group."""
    estimates = list_estimates(estimate, with_std)

    def restore_group(resolved: ResolvedInputs, group_progress: Progress) -> Result:
        restore_progress, posterior_progress = split_progress(
            None if is_lazy(resolved.data) else group_progress, [estimate in estimates, with_std]
        )
        restore = partial(hsa.restore, resolved.data, estimate=estimate, progress=restore_progress, **resolved.options)
        if not with_std:
            return Result(restore(), None)
        map_estimate = restore() if estimate in estimates else None
        posterior = hsa.posterior(resolved.data, samples=0, progress=posterior_progress, **resolved.options)
        return Result(posterior.mean if map_estimate is None else map_estimate, posterior.std)

    steps = split_progress(progress, [resolved.data.size for resolved in resolved_inputs])
    return list(map(restore_group, resolved_inputs, steps, strict=True))


def build_restored_image(task: Task, group_results: list[Result], flags: Namespace) -> Image:
    """Return the restored image in the output type."""
    image, input_image, result = task.image, task.input_image, build_result_template(task, flags)
    # Alpha keeps its original values, as all NaN entries do.
    intensities = _join_groups(task, (group.intensities for group in group_results), alpha_value=math.nan)
    if flags.fill and image.alpha and not image.alpha_is_nodata:
        intensities = np.where(find_transparent(image), intensities.dtype.type(math.nan), intensities)
    encode = partial(encode_result, dtype=task.dtype, max_value=result.max_value, nodata_values=result.nodata_values)
    data = _map_blocks(encode, task.dtype, task.convert_to_result_units(intensities), input_image.data)
    if flags.fill and image.alpha_is_nodata:
        data[..., -1] = cast_saturating(np.array(image.effective_max_value), task.dtype)
    if image.key is not None and task.dtype == image.data.dtype:
        _apply_colour_key(data, image)
    if image.premultiplied and task.dtype.kind != "f" and not is_lazy(data):
        alpha = np.take(data, image.alpha[:1], image.axes.index("S"))
        data = np.minimum(data, np.maximum(alpha, cast_saturating(input_image.data, task.dtype)))
    return replace(result, data=data)


def build_std_image(task: Task, group_results: list[Result], template: Image) -> Image:
    """Return `template` with the posterior standard deviations: NaN at missing samples, and 0 for alpha."""
    std, scaling = _join_groups(task, (group.std for group in group_results), alpha_value=0), task.image.scaling
    if scaling is not None and not scaling.implicit and template.scaling is None:
        std = std * np.abs(scaling.factor)
    return replace(template, data=std.astype(np.float32, copy=False))


def build_std_template(image: Image, flags: Namespace, can_scale: bool) -> Image:
    """Return the metadata of the map of standard deviations for `image`, with placeholder pixels."""
    scaling = image.scaling
    return Image(
        np.broadcast_to(np.float32(0), image.data.shape),
        image.axes,
        image.model.removeprefix("inverted "),
        nodata=None if image.nodata is None else math.nan,
        scaling=replace(scaling, offset=0.0) if scaling and can_scale and "f" in scaling.kinds else None,
        missing=None if flags.fill else image.missing,
        spacing=image.spacing,
        unit=image.unit,
        reduced=image.reduced,
        name=image.name,
    )


def _join_groups(task: Task, results_by_group: Iterator[Any], alpha_value: float) -> Any:
    """Concatenate `results_by_group`, which omits alpha groups, along the sample axis."""
    arrays = [
        np.full_like(group.data, alpha_value, dtype=np.float32)
        if group.axes is None
        else np.broadcast_to(next(results_by_group), group.data.shape)
        for group in task.groups
    ]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, task.image.axes.index("S"))


def _map_blocks(function: Any, dtype: np.dtype[Any], intensities: Any, original: Any) -> Any:
    if not is_lazy(original):
        return function(intensities, original)
    return intensities.rechunk(original.chunks).map_blocks(
        function, original, meta=np.empty((0,) * intensities.ndim, dtype)
    )


def _apply_colour_key(data: Array, image: Image) -> None:
    """Set transparent pixels to the key colour, and change any opaque pixel that equals it by one step."""
    assert image.key is not None
    colours, is_transparent = data[..., :-1], data[..., -1] == 0
    colours[is_transparent] = image.key
    collides_with_key = (colours == image.key).all(axis=-1) & ~is_transparent
    colours[collides_with_key, -1] = find_nearest_unreserved(
        data.dtype.type(image.key[-1]), image.data[collides_with_key, -2], None
    )
