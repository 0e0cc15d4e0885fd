import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from vqseg import InputError
from vqseg.core import claims
from vqseg.core.claims import claim


def test_only_runs_that_want_the_same_name_exclude_each_other(tmp_path):
    with claim(tmp_path, "cases", ["a", "b"]), claim(tmp_path, "cases", ["c"]):
        with pytest.raises(InputError, match="Another run"), claim(tmp_path, "cases", ["b", "d"]):
            pass
        with claim(tmp_path, "cases", ["d"]), claim(tmp_path, "tables", ["a"]):
            pass
    assert not list(tmp_path.iterdir())


def test_runs_that_wait_take_turns(tmp_path):
    count = [0]

    def increment(_):
        with claim(tmp_path, "tables", wait=True):
            before = count[0]
            time.sleep(0.005)
            count[0] = before + 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(increment, range(12)))
    assert count == [12]


def test_the_claim_of_a_killed_process_is_void(tmp_path):
    script = (
        "import os, pathlib, vqseg.core.claims as c\n"
        "with c.lock_directory(pathlib.Path()): os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    with claims.lock_directory(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_another_machine_s_claim_holds_only_while_it_is_touched(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "HEARTBEAT", 0.02)
    with claim(tmp_path, "cases"):
        (path,) = tmp_path.iterdir()
        path.write_text(content := json.dumps(json.loads(path.read_text()) | {"host": "node"}))
        with pytest.raises(InputError, match="Another run"), claim(tmp_path, "cases"):
            pass
    (left := tmp_path / ".vqseg-claim-cases-0").write_text(content)
    os.utime(left, (time.time() - claims.EXPIRY + 0.3,) * 2)
    with claim(tmp_path, "cases"):
        assert not left.exists()
