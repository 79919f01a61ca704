"""The project as users install it, in an environment of its own. Run with `-m packaging`."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.packaging

ROOT = Path(__file__).parent.parent
OURS, THEIRS = "simd-reduce", "kernels"
# The same script works whether or not the other package is there.
USES = {
    OURS: (
        "import numpy, dispatch, kernels; from kernels import registry; x = numpy.arange(1000, dtype='f4');"
        "assert dispatch.reduce(x, 'sum') == registry.get('sum_float32', 'generic')(x) == 499500"
    ),
    THEIRS: "from kernels import get_kernel; assert callable(get_kernel)",
}


def run(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


class Environment:
    def __init__(self, folder):
        venv.create(folder, with_pip=True, symlinks=os.name != "nt")
        self.folder = folder

    def python(self, *arguments):
        program = self.folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        return run(program, "-I", *arguments, cwd=self.folder)

    def install(self, *what):
        self.python("-m", "pip", "install", *what)

    def uninstall(self, *names):
        self.python("-m", "pip", "uninstall", "--yes", *names)

    def check(self, name):
        self.python("-c", USES[name])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the checkout, so that building leaves nothing in it and picks up no earlier build."""
    copy = tmp_path_factory.mktemp("source") / "project"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"))
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, source)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def with_requirements(wheel, tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("environment"))
    environment.install(wheel)
    environment.check(OURS)  # Now, while only the declared requirements are there.
    return environment


@pytest.fixture
def environment(with_requirements):
    with_requirements.uninstall(OURS, THEIRS)
    return with_requirements


def test_wheel_is_pure_python_and_holds_exactly_the_source(wheel):
    names = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    modules = [path for package in ("kernels", "dispatch") for path in (ROOT / package).rglob("*.py*")]
    expected = {path.relative_to(ROOT).as_posix() for path in modules if path.suffix in (".py", ".pyi")}
    assert wheel.name.endswith("-py3-none-any.whl")
    assert names == expected | {"kernels/py.typed", "dispatch/py.typed"}
    assert "kernels/__init__.py" not in names


def test_wheel_runs_outside_the_checkout(environment, wheel):
    environment.install(wheel)
    target, location = environment.python(
        "-c", "import dispatch as d; print(d.target()); print(d.__file__)"
    ).splitlines()
    assert Path(location).resolve().is_relative_to(environment.folder.resolve())
    assert target in environment.python("-m", "dispatch")


def test_installs_from_a_git_url(environment, source):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "--", ".", ":!build", ":!*.egg-info"], ["commit", "--message", "Snapshot"]):
        run(*git, *step, cwd=source)
    environment.install(f"git+{source.as_uri()}")
    environment.check(OURS)


@pytest.mark.parametrize("first, second", [(OURS, THEIRS), (THEIRS, OURS)])
@pytest.mark.parametrize("removed, kept", [(OURS, THEIRS), (THEIRS, OURS)])
def test_lives_beside_hugging_face_kernels(environment, wheel, first, second, removed, kept):
    for name in (first, second):
        environment.install(wheel if name == OURS else name)
    environment.check(OURS)
    environment.check(THEIRS)
    environment.uninstall(removed)
    environment.check(kept)


def test_editable_install_lives_beside_hugging_face_kernels(environment, source):
    environment.install("--editable", source)
    environment.check(OURS)
    environment.install(THEIRS)
    environment.check(OURS)
    environment.check(THEIRS)
