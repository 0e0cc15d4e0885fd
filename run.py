"""Run vqseg from this checkout, in an environment of its own. Needs only Python 3.11 or later.

    python run.py demo            any vqseg command
    python run.py test            the tests; further arguments go to pytest
    python run.py lint            ruff, mypy and import-linter
    python run.py docs            the manual as a site, in build/site
    python run.py benchmark       the benchmarks; further arguments choose topics
    python run.py install viewer  add extras to the environment

The environment is .venv, or the folder that VQSEG_VENV names.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = Path(os.environ.get("VQSEG_VENV") or ROOT / ".venv").resolve()
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / "python"
EXTRAS = {
    "test": ["test"],
    "lint": ["lint"],
    "docs": ["docs"],
    "benchmark": ["benchmark", "train"],
    "label": ["viewer", "train"],
    "train": ["train"],
}
TRAIN_WITHOUT_TORCH = {"l2lvq", "multispectral", "brain"}
CPU_TORCH = "torch==2.13.0+cpu"
PYTEST_OPTIONS = ["-q", "-n", "auto", "--maxprocesses=4", "--dist=loadfile"]
LINTERS = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
# The manual links to files beside it, so the checkout is the source. Broken links are warnings.
SITE_OPTIONS = ["-q", "--fail-on-warning", "--fresh-env", "-c", "docs", ".", "build/site"]


def run(*command, cwd=None):
    if status := subprocess.call(list(map(str, command)), cwd=cwd):
        sys.exit(status)


def install(extras):
    """Install the package with ``extras``, unless that was done for this pyproject.toml."""
    version = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    stamps = [ENVIRONMENT / f".installed-{version}-{name}" for name in ["vqseg", *extras]]
    if all(stamp.exists() for stamp in stamps):
        return
    print(f"Installing into {ENVIRONMENT}. This takes a minute or two, once.", file=sys.stderr)
    if not any(PROGRAMS.glob("pip*")):
        # As "python -m venv" does: some Pythons, such as Apple's, do not work as copies.
        venv.create(ENVIRONMENT, symlinks=os.name != "nt", with_pip=True)
    if "train" in extras and sys.platform == "linux" and not shutil.which("nvidia-smi"):
        # Where pip is set up to find it, this spares gigabytes of CUDA.
        cpu_build = [PYTHON, "-m", "pip", "install", "--quiet", CPU_TORCH]
        if subprocess.call(cpu_build, stderr=subprocess.DEVNULL):
            print(f"pip finds no {CPU_TORCH}, so it takes the large default.", file=sys.stderr)
    target = f".[{','.join(extras)}]" if extras else "."
    run(PYTHON, "-m", "pip", "install", "--quiet", "--editable", target, cwd=ROOT)
    for stamp in stamps:
        stamp.touch()


def main(job=None, *arguments):
    if job is None:
        sys.exit(__doc__)
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"vqseg needs Python 3.11 or later; this is {sys.version.split()[0]}.")
    extras = arguments if job == "install" else EXTRAS.get(job, [])
    if TRAIN_WITHOUT_TORCH & {word.removeprefix("--preset=") for word in arguments}:
        extras = [extra for extra in extras if extra != "train"]
    elif "--quick" in arguments:
        extras = ["quick" if extra == "train" else extra for extra in extras]
    install(extras)
    if job == "test":
        run(PYTHON, "-m", "pytest", *PYTEST_OPTIONS, *arguments, cwd=ROOT)
    elif job == "lint":
        for program, *options in LINTERS:
            run(PROGRAMS / program, *options, cwd=ROOT)
    elif job == "docs":
        run(PYTHON, "-m", "sphinx", *SITE_OPTIONS, *arguments, cwd=ROOT)
    elif job == "benchmark":
        run(PYTHON, ROOT / "benchmarks" / "run.py", *arguments)
    elif job != "install":
        run(PYTHON, "-m", "vqseg", job, *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
