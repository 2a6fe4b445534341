"""napari discovers the plug-in through the installed entry point."""

from npe2 import PluginManifest

from hsa.napari._widget import RestorationWidget


def test_the_entry_point_names_the_widget():
    manifest = PluginManifest.from_distribution("hsa")
    manifest.validate_imports()
    assert [widget.display_name for widget in manifest.contributions.widgets] == ["Restore"]


def test_the_viewer_opens_the_widget_by_name(make_napari_viewer, npe2pm):
    npe2pm.register(PluginManifest.from_distribution("hsa"))
    _, widget = make_napari_viewer().window.add_plugin_dock_widget("hsa", "Restore")
    assert isinstance(widget, RestorationWidget)
    assert not widget.restore_button.isEnabled()
