#!/usr/bin/env python3
"""Set up and run hsa from a clone, with nothing but Python and, except on Windows, a C compiler.

    python3 dev.py demo        restore a sample image and print the gain
    python3 dev.py test        run the tests; further arguments go to pytest
    python3 dev.py napari      run the napari plug-in's tests, on a virtual screen where xvfb-run is installed
    python3 dev.py docs        build the manual in build/docs/html; further arguments go to sphinx-build
    python3 dev.py lint        run ruff, cython-lint, mypy and import-linter
    python3 dev.py wheel       check the wheel in a fresh environment outside the clone
    python3 dev.py floors      build and test with the oldest version that each dependency allows
    python3 dev.py sanitize    run the tests under ASan and UBSan with bounds checks (Linux, GCC)
    python3 dev.py windows     cross-build the Windows wheel, and run the tests under Wine (Linux)
    python3 dev.py macos       cross-compile for macOS on arm64 (Linux)

Everything is installed into .venv and built in build/. Only what has changed is compiled again.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from functools import partial
from pathlib import Path


def get_python_path(environment):
    """Return the interpreter of a virtual environment: bin/python, or Scripts/python.exe on Windows."""
    scripts_directory = sysconfig.get_path("scripts", "venv", {"base": environment})
    return Path(scripts_directory, "python" + sysconfig.get_config_var("EXE"))


ROOT = Path(__file__).resolve().parent
PYTHON = get_python_path(ROOT / ".venv")
BIN = PYTHON.parent
PIP = [PYTHON, "-m", "pip", "--quiet", "--disable-pip-version-check"]
BUILD_TOOLS = ["cmake>=3.26", "ninja"]


def run_command(*command, cwd=ROOT, **variables):
    """Run a command with the environment's tools on the path, and stop if it fails."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    path = f"{BIN}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    if status := subprocess.call(command, cwd=cwd, env=inherited | {"PATH": path} | variables):
        sys.exit(status)


def read_requirements(*groups):
    """Return the requirements of `groups`, which are extras, "build" or "required"."""
    import tomllib

    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    lists = {"build": settings["build-system"]["requires"], "required": settings["project"]["dependencies"]}
    lists |= settings["project"]["optional-dependencies"]
    return [requirement for group in groups for requirement in lists[group]]


def pin_oldest_versions(*groups):
    """Return the requirements of `groups`, each pinned to its lower bound."""
    requirements = read_requirements(*groups)
    if unbounded := [
        requirement for requirement in requirements if not re.fullmatch(r"[^>]+>=[\d.]+(;.*)?", requirement)
    ]:
        sys.exit(f"pyproject.toml gives no lower bound for {', '.join(unbounded)}")
    return [requirement.replace(">=", "==") for requirement in requirements]


def create_environment(directory, with_pip=True):
    """Create a virtual environment unless it exists, and return its interpreter."""
    python = get_python_path(directory)
    if not shutil.which("pip", path=python.parent):
        venv.create(directory, symlinks=os.name == "posix", with_pip=with_pip)
    return python


def prepare_environment(*extras):
    """Make .venv, with the tools that build hsa and the packages of these extras."""
    requirements = [*read_requirements("build", *extras), *BUILD_TOOLS]
    create_environment(BIN.parent)
    print("Installing what hsa needs into .venv", file=sys.stderr)
    run_command(*PIP, "install", *requirements)


def build_wheel(name, *settings, pip=PIP, **variables):
    """Compile the wheel in build/NAME, and return its path."""
    print("Building hsa", file=sys.stderr)
    directory = ROOT / "build" / name
    shutil.rmtree(directory / "wheel", ignore_errors=True)
    options = [f"--config-settings={setting}" for setting in (f"build-dir={directory / 'cmake'}", *settings)]
    options += ["--no-deps", "--no-build-isolation", "--wheel-dir", directory / "wheel"]
    run_command(*pip, "wheel", *options, ROOT, **variables)
    return next((directory / "wheel").glob("*.whl"))


def install_package(*extras):
    prepare_environment(*extras)
    run_command(*PIP, "install", "--force-reinstall", "--no-deps", build_wheel("release"))


def run_demo(*arguments):
    install_package(*["cli"] * bool(arguments))
    run_command(BIN / "hsa", "demo", *arguments, cwd=None)


def run_tests(*arguments):
    install_package("test")
    run_command(BIN / "pytest", *arguments)


def run_napari_tests(*arguments):
    install_package("napari", "test-napari")
    command = [BIN / "pytest", ROOT / "tests" / "napari", *arguments]
    if xvfb_run := shutil.which("xvfb-run"):
        run_command(xvfb_run, "--auto-servernum", *command, QT_QPA_PLATFORM="xcb")
    else:
        run_command(*command)


def build_docs(*arguments):
    install_package("docs")
    run_command(
        BIN / "sphinx-build", "-M", "html", "docs", "build/docs", "--fail-on-warning", "--fresh-env", *arguments
    )


def run_linters():
    prepare_environment("lint", "test")
    run_command(BIN / "ruff", "check")
    run_command(BIN / "ruff", "format", "--check")
    run_command(
        BIN / "cython-lint",
        *sorted(path for kind in ("pyx", "pxi") for path in ROOT.glob(f"src/**/*.{kind}")),
    )
    run_command(BIN / "mypy")
    run_command(BIN / "lint-imports", "--no-cache", PYTHONPATH=str(ROOT / "src"))


def check_wheel():
    prepare_environment()
    path = build_wheel("release")
    with zipfile.ZipFile(path) as archive:
        modules = [name for name in archive.namelist() if name.endswith((".so", ".pyd"))]
    if "-cp314-abi3-" not in path.name or not all(name.partition(".")[2] in ("abi3.so", "pyd") for name in modules):
        sys.exit(f"{path.name} is not built for the stable ABI of Python 3.14: it holds {modules}")
    with tempfile.TemporaryDirectory() as directory:
        python = create_environment(directory, with_pip=False)
        run_command(*PIP, "--python", python, "install", path)
        run_command(python, "-I", ROOT / "tests" / "installed.py", cwd=directory)


def test_oldest_versions(*arguments):
    python = create_environment(ROOT / "build" / "floors" / "venv")
    pip = [python, *PIP[1:]]
    run_command(*pip, "install", *pin_oldest_versions("build", "required", "test"), *BUILD_TOOLS)
    run_command(*pip, "install", "--force-reinstall", "--no-deps", build_wheel("floors", pip=pip))
    run_command(python, "-m", "pytest", *arguments)


def test_with_sanitizers(*arguments):
    prepare_environment("test")
    site = ROOT / "build" / "sanitize" / "site"
    shutil.rmtree(site, ignore_errors=True)
    path = build_wheel("sanitize", "cmake.define.HSA_SANITIZE=ON", "install.strip=false")
    run_command(*PIP, "install", "--no-deps", "--target", site, path)
    # Python is not built with the sanitizer, so it must be loaded first, with the C++ runtime that it wraps.
    compiler = os.environ.get("CC", "cc")
    libraries = [
        subprocess.check_output([compiler, f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    run_command(
        *(BIN / "pytest", "--capture=sys", "-m", "not memory", *arguments),
        PYTHONPATH=str(site),
        LD_PRELOAD=" ".join(libraries),
        ASAN_OPTIONS="detect_leaks=0:allocator_may_return_null=1",
        UBSAN_OPTIONS="print_stacktrace=1",
    )


def run_cross_build(target, *arguments):
    prepare_environment("cross")
    run_command(PYTHON, "-m", "tools.cross_build", target, *arguments)


if __name__ == "__main__":
    commands = {
        "demo": run_demo,
        "test": run_tests,
        "napari": run_napari_tests,
        "docs": build_docs,
        "lint": run_linters,
        "wheel": check_wheel,
        "floors": test_oldest_versions,
        "sanitize": test_with_sanitizers,
        "windows": partial(run_cross_build, "windows"),
        "macos": partial(run_cross_build, "macos"),
    }
    if sys.version_info < (3, 14):
        sys.exit(f"hsa needs Python 3.14 or later, and this is {sys.version.split()[0]}")
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
