"""Label an image's axes with the positions that its file states, so that a side input can be matched to them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from hsa._base.extras import import_optional
from hsa._data.alignment import AxisLabel
from hsa._data.cf import PACKING_ATTRIBUTES, decode_values, select_attributes
from hsa._data.dimensions import has_date_units

from .hierarchy.variable import Variable

type Labels = dict[int, AxisLabel]  # by axis index; the role is in `Image.axes`

DISPLAY_FRAME = "display"
FITS_FRAME = "FITS"
_ANATOMICAL_AXES = ("left-right", "posterior-anterior", "inferior-superior")
_NETCDF_PLACEHOLDER = "This is a netCDF dimension but not a netCDF variable"  # an HDF5 scale without values
_PIXEL_IS_POINT = (1025, 0, 1, 2)  # the entry GTRasterTypeGeoKey = RasterPixelIsPoint


def label_nifti_axes(header: Any) -> Labels:
    """Name each spatial axis after the nearest anatomical one, with the positions along a line through the centre."""
    if not (header["sform_code"] or header["qform_code"]):
        return {}
    nibabel = import_optional("nibabel", "cli")
    try:
        affine = header.get_best_affine()
        anatomical_axes = nibabel.io_orientation(affine)[:, 0]
    except ValueError, nibabel.spatialimages.HeaderDataError:  # A damaged affine states nothing.
        return {}
    shape = header.get_data_shape()[:3]
    centre_index = (np.array([*shape, 1, 1][:3]) - 1) / 2
    centre = nibabel.affines.apply_affine(affine, centre_index)
    # Programs that have no geometry to write use the identity, or the voxel sizes alone.
    is_default = np.array_equal(affine, np.diag(np.abs(affine.diagonal())))
    labels = {}
    for axis, length in enumerate(shape):
        if not np.isnan(anatomical_axes[axis]):
            row = int(anatomical_axes[axis])
            positions = centre[row] + affine[row, axis] * (np.arange(length) - centre_index[axis])
            labels[axis] = AxisLabel(_ANATOMICAL_AXES[row], None, positions, "NIfTI", is_default)
    return labels


def label_geotiff_axes(tags: Any, axes: str, shape: Sequence[int]) -> Labels:
    """Give X and Y the map coordinates of the pixel centres, unless the grid is rotated or warped."""
    # tifffile's `geotiff_tags` raises on a malformed tag, which must not make the pixels unreadable.
    names = ("ModelTransformationTag", "ModelTiepointTag", "ModelPixelScaleTag", "GeoKeyDirectoryTag")
    matrix, tie_point, scale, key_directory = (np.ravel(tags.valueof(name, ())) for name in names)
    if matrix.size == 16 and not (matrix[1] or matrix[4]):
        steps, origin = matrix[[0, 5]], matrix[[3, 7]]
    elif tie_point.size == 6 and scale.size == 3:
        steps = scale[:2] * (1, -1)
        origin = tie_point[3:5] - steps * tie_point[:2]
    else:
        return {}
    centre_offset = 0.0 if _PIXEL_IS_POINT in itertools.batched(key_directory.tolist(), 4, strict=False) else 0.5
    return {
        axis: AxisLabel(coordinates=start + step * (np.arange(shape[axis]) + centre_offset), frame="GeoTIFF")
        for letter, start, step in zip("XY", origin, steps, strict=True)
        if (axis := axes.find(letter)) >= 0
    }


def label_fits_axes(header: Any, ndim: int) -> Labels:
    """Name each axis after its CTYPE, without the projection."""
    types = (str(header.get(f"CTYPE{ndim - axis}") or "").partition("-")[0].strip().upper() for axis in range(ndim))
    return {axis: AxisLabel(name or None, frame=FITS_FRAME) for axis, name in enumerate(types)}


def label_named_axes(path: str, variables: Mapping[str, Variable], arrays: Mapping[str, Any]) -> Labels:
    """Label the dimensions of the variable at `path` with their coordinates, from its group or the nearest ancestor.

    `arrays` holds the stored numbers of each variable. They are passed on unread, unless they are packed.
    """
    variable, labels = variables[path], {}
    for axis, name in enumerate(variable.dimension_names):
        labels[axis] = AxisLabel(name)
        for group in PurePosixPath(path).parents if name else ():
            coordinate = variables.get(key := str(group / str(name)))
            if coordinate is not None and coordinate.shape == (variable.shape[axis],):
                attributes = coordinate.attributes
                if str(attributes.get("NAME")).startswith(_NETCDF_PLACEHOLDER):
                    break
                packing = select_attributes(attributes, *PACKING_ATTRIBUTES)
                values = decode_values(arrays[key][:], packing).values if packing else arrays[key]
                # Dates are comparable only as offsets from the same epoch.
                labels[axis] = AxisLabel(name, None, values, attributes["units"] if has_date_units(attributes) else "")
                break
    return labels


def load_coordinates(labels: Labels) -> Labels:
    """Return `labels` with all coordinates read into memory."""
    return {
        axis: label if label.coordinates is None else replace(label, coordinates=np.asarray(label.coordinates[:]))
        for axis, label in labels.items()
    }


def label_display_axes(orientation: int, axes: str, shape: Sequence[int]) -> Labels:
    """Label Y and X as a viewer shows them under a TIFF or EXIF `orientation`, 1 to 8."""
    names = ["vertical", "horizontal"]
    is_reversed = {"vertical": orientation in (3, 4, 7, 8), "horizontal": orientation in (2, 3, 6, 7)}
    labels = {}
    for letter, name in zip("YX", names[::-1] if orientation >= 5 else names, strict=True):
        if (axis := axes.find(letter)) >= 0:
            positions = np.arange(shape[axis]) - (shape[axis] - 1) / 2
            labels[axis] = AxisLabel(name, None, -positions if is_reversed[name] else positions, DISPLAY_FRAME)
    return labels
