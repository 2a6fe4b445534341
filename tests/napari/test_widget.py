"""The widget in a real viewer: its layers are bitwise those of the library's calls."""

import threading

import dask.array as da
import numpy as np
import pytest
from npe2 import PluginManifest

import hsa
from hsa.napari._axes import Role

TIMEOUT_MS = 120_000


def make_noisy_image(shape, channels=None):
    truth = hsa.scenes.regions(shape, channels=channels)
    return np.float32(truth + 15 * np.random.default_rng(0).normal(size=truth.shape))


@pytest.fixture
def viewer(make_napari_viewer):
    return make_napari_viewer(show=True)


@pytest.fixture
def widget(viewer, npe2pm, qtbot):
    """The widget as napari opens it, which is behind a proxy that exposes only the viewer's public interface."""
    npe2pm.register(PluginManifest.from_distribution("hsa"))
    widget = viewer.window.add_plugin_dock_widget("hsa", "Restore")[1]
    widget.options.effort.setValue(0.1)
    return widget


@pytest.fixture
def click_and_wait(widget, qtbot):
    def click_and_wait(button):
        assert button.isEnabled()
        button.click()
        qtbot.waitUntil(lambda: not widget.is_running, timeout=TIMEOUT_MS)

    return click_and_wait


@pytest.fixture
def restoration_started(monkeypatch):
    """Replace `restore` by a call that reports half of its progress until it is cancelled."""
    started = threading.Event()
    started.stopped = threading.Event()

    def report_until_cancelled(g, *, progress, **arguments):
        started.thread = threading.current_thread()
        started.set()
        try:
            for _ in range(TIMEOUT_MS // 10):
                progress(0.5)
                started.stopped.wait(0.01)
        finally:
            started.stopped.set()

    monkeypatch.setattr(hsa, "restore", report_until_cancelled)
    return started


def get_layer_names(viewer):
    return [layer.name for layer in viewer.layers]


def zoom_to(viewer, centre, zoom):
    viewer.scene.camera.center, viewer.scene.camera.zoom = centre, zoom


def test_a_volume_is_restored_with_its_scale(viewer, widget, click_and_wait):
    g = make_noisy_image((8, 40, 40))
    source = viewer.add_image(g, name="g", scale=(3, 1, 1), translate=(5, 6, 7), units=["um"] * 3, colormap="green")
    widget.options.sigma.setText("15")
    widget.options.uncertainty.setChecked(True)
    click_and_wait(widget.restore_button)
    assert get_layer_names(viewer) == ["g", "g residual", "g uncertainty", "g restored"]
    expected = hsa.posterior(g, 15, spacing=(3, 1, 1), effort=0.1, samples=0)
    for layer, data in zip(viewer.layers[1:], (g - expected.mean, expected.std, expected.mean), strict=True):
        np.testing.assert_array_equal(layer.data, data)
        np.testing.assert_allclose(layer.extent.world, source.extent.world)
        assert layer.units == source.units
    assert viewer.layers[-1].colormap.name == "green" and viewer.layers[-1].contrast_limits == source.contrast_limits
    assert viewer.layers.selection.active is source


def test_the_users_roles_and_options_are_passed_and_kept(viewer, widget, click_and_wait):
    g = np.random.default_rng(0).poisson(5, (6, 32, 32)).astype(np.float32)
    g[0, 5, 5] = np.nan
    viewer.add_image(g, name="g")
    widget.role_boxes[0].setCurrentText(Role.SERIES)
    widget.options.noise.setCurrentText("photon counts")
    widget.options.prior.setCurrentText("smooth")
    widget.options.strength.setValue(1.5)
    widget.options.fill.setChecked(True)
    click_and_wait(widget.preview_button)
    click_and_wait(widget.restore_button)
    options = {"noise": hsa.noise.Poisson(), "prior": "smooth", "strength": 1.5, "effort": 0.1, "fill": True}
    assert get_layer_names(viewer) == ["g", "g residual", "g restored"]
    np.testing.assert_array_equal(viewer.layers[-1].data, hsa.restore(g, series_axis=0, **options))


def test_rgba_keeps_its_alpha_and_its_brightness_on_screen(viewer, widget, click_and_wait):
    rgb = np.uint8(make_noisy_image((48, 48), channels=3).clip(0, 255))
    g = np.dstack([rgb, np.full((48, 48), 255, np.uint8)])
    g[:4, :, 3] = 0
    source = viewer.add_image(g, rgb=True)
    before = viewer.screenshot(flash=False)
    click_and_wait(widget.restore_button)
    np.testing.assert_array_equal(viewer.layers[-1].data, np.dstack([hsa.restore(rgb, effort=0.1), g[..., 3]]))
    source.visible = False
    assert before.mean((0, 1)) == pytest.approx(viewer.screenshot(flash=False).mean((0, 1)), abs=2)


@pytest.mark.parametrize("is_multiscale", [False, True])
def test_the_preview_covers_the_visible_region_in_place(is_multiscale, viewer, widget, click_and_wait):
    g = make_noisy_image((600, 500))
    data = [da.from_array(g, chunks=50), g[::2, ::2]] if is_multiscale else g
    source = viewer.add_image(data, name="g", scale=(2, 2), translate=(10, -30), rotate=20)
    zoom_to(viewer, source.data_to_world((400, 150)), 5)
    click_and_wait(widget.preview_button)
    click_and_wait(widget.preview_button)
    assert get_layer_names(viewer) == ["g", "g preview"]
    preview = viewer.layers[-1]
    start = np.array(source.world_to_data(preview.data_to_world((0, 0))))
    np.testing.assert_allclose(start, start.round(), atol=1e-3)
    window = tuple(slice(k, k + n) for k, n in zip(start.round().astype(int), preview.data.shape, strict=True))
    assert window[0].start < 380 and window[0].stop > 420 and window[1].start < 130 and window[1].stop > 170
    assert preview.data.size < g.size / 4
    np.testing.assert_array_equal(preview.data, hsa.restore(g[window], effort=0.1))


def test_the_preview_precedes_the_result_which_replaces_it(viewer, widget, click_and_wait):
    viewer.add_image(make_noisy_image((300, 300)), name="g")
    zoom_to(viewer, (150, 150), 10)
    camera = viewer.scene.camera.center, viewer.scene.camera.zoom
    inserted = []
    viewer.layers.events.inserted.connect(lambda event: inserted.append(event.value.name))
    click_and_wait(widget.restore_button)
    assert inserted == ["g preview", "g residual", "g restored"]
    assert get_layer_names(viewer) == ["g", "g residual", "g restored"]
    assert (viewer.scene.camera.center, viewer.scene.camera.zoom) == camera


def test_progress_comes_from_a_worker_thread_until_cancelled(viewer, widget, restoration_started, qtbot):
    viewer.add_image(make_noisy_image((32, 32)), name="g")
    widget.restore_button.click()
    qtbot.waitUntil(lambda: widget.progress_bar.value() == 50, timeout=TIMEOUT_MS)
    assert restoration_started.thread is not threading.main_thread() and not widget.restore_button.isEnabled()
    widget.cancel_button.click()
    qtbot.waitUntil(widget.restore_button.isEnabled, timeout=TIMEOUT_MS // 2)
    assert get_layer_names(viewer) == ["g"] and widget.status.text() == "Cancelled."


def test_cancelling_interrupts_a_real_restoration(viewer, widget, qtbot):
    viewer.add_image(make_noisy_image((100, 100)), name="g")
    widget.options.effort.setValue(100)
    widget.restore_button.click()
    job = widget._job
    qtbot.waitUntil(lambda: job.completed_fraction > 0, timeout=TIMEOUT_MS)
    widget.cancel_button.click()
    qtbot.waitUntil(lambda: not widget.is_running, timeout=TIMEOUT_MS)
    assert job.completed_fraction < 1 and get_layer_names(viewer) == ["g"]


def test_deleting_the_widget_stops_its_job(viewer, widget, restoration_started, qtbot):
    viewer.add_image(make_noisy_image((32, 32)))
    widget.restore_button.click()
    qtbot.waitUntil(restoration_started.is_set, timeout=TIMEOUT_MS)
    viewer.window.remove_dock_widget(widget)
    widget.deleteLater()
    qtbot.waitUntil(restoration_started.stopped.is_set, timeout=TIMEOUT_MS // 2)
    viewer.add_image(np.zeros((8, 8)))  # The deleted widget must not receive the selection event.


@pytest.mark.parametrize(
    ("data", "sigma", "message"),
    [
        (np.ones((32, 32)), "1,5", "sigma must be a number"),
        (np.ones((32, 32)), "-1", "sigma"),
        (np.broadcast_to(np.uint8(0), (10**4, 10**4, 10**4, 32, 32)), "", "more than the available memory"),
    ],
    ids=["unparsable sigma", "negative sigma", "larger than memory"],
)
def test_an_error_is_shown_and_the_widget_stays_usable(data, sigma, message, viewer, widget, click_and_wait):
    viewer.add_image(data, name="g", contrast_limits=(0, 1))
    widget.options.sigma.setText(sigma)
    click_and_wait(widget.restore_button)
    assert widget.status.text().startswith("Failed") and message in widget.status.text()
    assert "g restored" not in get_layer_names(viewer) and widget.restore_button.isEnabled()


def test_only_an_image_layer_can_be_restored(viewer, widget):
    image = viewer.add_image(np.zeros((8, 8)))
    viewer.add_labels(np.zeros((8, 8), int))
    assert not widget.restore_button.isEnabled()
    viewer.layers.selection.active = image
    assert widget.restore_button.isEnabled()
    viewer.add_image(np.zeros((5, 6, 8, 8)))
    assert len(widget.role_boxes) == 4
    viewer.layers.clear()
    assert not widget.restore_button.isEnabled()
