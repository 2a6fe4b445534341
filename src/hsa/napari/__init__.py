"""The napari plug-in. napari finds it through `napari.yaml`; `import hsa` does not load it."""
