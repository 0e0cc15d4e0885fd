"""The napari viewer."""
