"""Set up a private environment in .venv, then run the project in it. Needs only Python 3.11 or later.

python run.py               show this CPU's target, and one reduction beside NumPy
python run.py test [ARGS]   run the tests on all cores; ARGS go to pytest
python run.py bench [ARGS]  run the benchmarks, installing the peers (several GB); ARGS go to `python -m bench`
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# For each command: what to install, and the module to run with its first arguments.
COMMANDS = {
    None: (".", ["dispatch"]),
    "test": (".[test]", ["pytest", "-n", "logical"]),
    "bench": (".[bench]", ["bench"]),
}


def install(requirement: str) -> None:
    """Install `requirement` into the environment, unless that was done for this folder and this pyproject.toml."""
    state = f"{ROOT} {requirement}".encode() + (ROOT / "pyproject.toml").read_bytes()
    done = ENVIRONMENT / f"installed-{hashlib.sha256(state).hexdigest()[:16]}"
    if done.exists() and PYTHON.exists():
        return
    print(f"Installing {requirement} into {ENVIRONMENT} ...", flush=True)
    if not (PYTHON.exists() and list(PYTHON.parent.glob("pip*"))):
        venv.create(ENVIRONMENT, clear=True, symlinks=os.name != "nt", with_pip=True)
    if status := subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", requirement], cwd=ROOT):
        sys.exit(status)
    done.touch()


def main() -> int:
    command, *arguments = sys.argv[1:] or [None]
    if command not in COMMANDS:
        print(__doc__)
        return 0 if command in ("-h", "--help") else 2
    requirement, module = COMMANDS[command]
    install(requirement)
    # Tests find the environment's programs, such as mpiexec, as they would after activating it.
    path = os.pathsep.join([str(PYTHON.parent), os.environ.get("PATH", "")])
    return subprocess.call([PYTHON, "-m", *module, *arguments], cwd=ROOT, env={**os.environ, "PATH": path})


if __name__ == "__main__":
    sys.exit(main())
