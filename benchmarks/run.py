"""Run the benchmarks, each beside its peers: python benchmarks/run.py [TOPIC [SECTION...]]"""

import os
import platform
import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))  # for the simulations in recipes

TOPICS = sorted(p.stem for p in Path(__file__).parent.glob("*.py") if "def main(" in p.read_text())
TOPICS.remove("run")


def main(topic=None, *sections):
    if topic is None:
        print(f"{platform.platform()}, {os.cpu_count()} cores\n", flush=True)
        for each in TOPICS:  # a process each, so that no peer's threads or memory linger
            if each != "speed":  # which repeats sections of the others
                subprocess.run([sys.executable, __file__, each], check=True)
    elif topic in TOPICS:
        warnings.filterwarnings("ignore", ".*(Check this result|fail a check)")
        import_module(topic).main(*sections)
    else:
        sys.exit(f"There is no topic {topic!r}. Choose from: {', '.join(TOPICS)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
