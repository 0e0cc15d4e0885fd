"""Segment ultrasound and multispectral MRI with prototype networks."""

import os

import lazy_loader

# ONNX Runtime reads this on import; else it stores a device identifier and starts an uploader.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if os.environ.get("VQSEG_THREADS"):  # OpenCV has one pool for the whole process
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", os.environ["VQSEG_THREADS"])

# __init__.pyi lists the public names. Each is imported on first use, so that the command starts
# quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
