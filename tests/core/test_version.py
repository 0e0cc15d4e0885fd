import os
import subprocess
import sys

import pytest

from vqseg import __version__
from vqseg.core.version import build_version


@pytest.mark.parametrize(
    ("name", "matters"),
    [("presets/a.py", True), ("presets/network.vqseg", True), ("__pycache__/a.pyc", False)],
)
def test_the_build_follows_code_and_weights(tmp_path, name, matters):
    for build in ("old", "new"):
        (tmp_path / build / name).parent.mkdir(parents=True)
        (tmp_path / build / name).write_text(build)
    old, new = build_version(tmp_path / "old"), build_version(tmp_path / "new")
    assert old.startswith(f"{__version__}+")
    assert (old != new) == matters


def test_telemetry_is_off_before_onnx_runtime_is_imported():
    code = (
        "import os, sys, vqseg;"
        "print('onnxruntime' in sys.modules, os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert printed.split() == ["False", "1"]
