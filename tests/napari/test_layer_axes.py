"""How a layer's labels, units and scale become arguments of `restore`."""

import numpy as np
import pytest
from napari.components import ViewerModel

from hsa.napari import _axes
from hsa.napari._axes import Role, build_axis_arguments, compute_preview_window, suggest_roles

ROLES = {"s": Role.SPATIAL, "t": Role.SERIES, "c": Role.COLOUR, "i": Role.INDEPENDENT}


def add_layer(shape, **keywords):
    viewer = ViewerModel()
    return viewer.add_image(np.broadcast_to(np.uint8(0), shape), **keywords), viewer


def parse_roles(letters):
    return [ROLES[letter] for letter in letters]


@pytest.mark.parametrize(
    ("shape", "keywords", "expected"),
    [
        ((40, 40), {}, "ss"),
        ((40, 40, 3), {"rgb": True}, "ss"),
        ((9, 40, 40), {}, "sss"),
        ((3, 40, 40), {}, "iss"),
        ((6, 9, 40, 40), {}, "iiss"),
        ((9, 40, 40), {"axis_labels": ("time", "y", "x")}, "tss"),
        ((9, 40, 40), {"axis_labels": ("position", "a", "b")}, "iss"),
        ((9, 40, 40), {"units": ("s", "um", "um")}, "tss"),
        ((9, 40, 40), {"axis_labels": ("y", "x", "wavelength")}, "sst"),
        ((9, 40, 40), {"axis_labels": ("a", "b", "energy")}, "sst"),
        ((9, 40), {"axis_labels": ("t", "x")}, "ss"),
        ((5, 2, 3, 40, 40), {"axis_labels": tuple("TCZYX")}, "tisss"),
    ],
)
def test_suggested_roles(shape, keywords, expected):
    layer, viewer = add_layer(shape, **keywords)
    assert suggest_roles(layer, viewer.dims) == parse_roles(expected)


def test_the_viewers_labels_apply_to_an_unlabelled_layer():
    layer, viewer = add_layer((9, 40, 40))
    viewer.dims.axis_labels = ("t", "y", "x")
    assert suggest_roles(layer, viewer.dims) == parse_roles("tss")


def test_spacing_converts_units_and_ignores_flips():
    layer, _ = add_layer((4, 9, 40, 40), scale=(60, 2, -500, 500), units=("s", "um", "nm", "nm"))
    arguments = build_axis_arguments(layer, parse_roles("tsss"))
    assert arguments.pop("spacing") == pytest.approx([2000, 500, 500])
    assert arguments == {"axes": [1, 2, 3], "series_axis": 0, "channel_axis": None}


@pytest.mark.parametrize("letters", ["iiii", "ssss", "ttss", "ccss"])
def test_impossible_roles_are_rejected(letters):
    with pytest.raises(ValueError, match="axes may have the role"):
        build_axis_arguments(add_layer((4, 9, 40, 40))[0], parse_roles(letters))


def test_the_preview_has_context_only_along_related_axes():
    layer, viewer = add_layer((5, 3, 40, 20, 20), scale=(1, 1, 2, 1, 1))
    viewer.dims.set_point((0, 2), (3, 40))
    window = compute_preview_window(layer, viewer, parse_roles("icsss"))
    assert window == (slice(3, 4), slice(0, 3), slice(13, 28), slice(0, 20), slice(0, 20))


def test_the_preview_of_a_large_volume_is_bounded_and_central():
    layer, viewer = add_layer((300, 300, 300))
    viewer.dims.ndisplay = 3
    window = compute_preview_window(layer, viewer, parse_roles("sss"))
    assert window == (slice(86, 214),) * 3 and _axes.MAX_PREVIEW_SAMPLES == 128**3


def test_the_preview_is_the_canvas_in_the_layers_own_units():
    layer, viewer = add_layer((2000, 2000), units=("mm", "mm"))
    viewer.add_image(np.zeros((4, 4)), units=("um", "um"))
    viewer.canvas.size = (200, 400)
    viewer.scene.camera.center, viewer.scene.camera.zoom = (500_000, 900_000), 0.001
    assert compute_preview_window(layer, viewer, parse_roles("ss")) == (slice(400, 601), slice(700, 1101))
