"""Segment ultrasound and multispectral MRI with prototype networks."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, so that the command starts
# quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
