"""Cross-compile the wheels for Windows and macOS on Linux, and test the first under Wine. dev.py runs this.

The target's Python and OpenMP come from conda-forge, and the compiler from the package ziglang. Both are cached.
"""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from dev import BIN, PIP, PYTHON, ROOT, build_wheel, read_requirements, run_command

WINDOWS_DIRECTORY = ROOT / "build" / "windows"
WINDOWS_PREFIX, MACOS_PREFIX = WINDOWS_DIRECTORY / "python", ROOT / "build" / "macos" / "python"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
# pip evaluates markers for the host, so it omits these dependencies of pytest, tqdm and pandas.
WINDOWS_ONLY_REQUIREMENTS = ["colorama", "tzdata"]
WINE_VARIABLES = {
    "WINEPREFIX": str(WINDOWS_DIRECTORY / "wine"),
    "WINEDEBUG": "-all",
    # No dialogs; and Microsoft's C runtime from beside python.exe, as Wine's own lacks functions that NumPy calls.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe=;ucrtbase=n,b",
    "LC_ALL": "C.UTF-8",
}
MACH_O_ARM64_HEADER = bytes.fromhex("cffaedfe0c000001")


def require_programs(*names):
    if missing := [name for name in names if not shutil.which(name)]:
        sys.exit(f"this command needs {' and '.join(missing)} on the PATH: see docs/install.md")


def install_target_python(prefix, conda_platform, *options):
    """Install the target's Python and OpenMP runtime into `prefix`, unless they are there."""
    if not any(prefix.glob(f"conda-meta/python-{PYTHON_VERSION}.*.json")):
        shutil.rmtree(prefix, ignore_errors=True)
        run_command(
            *("micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--platform", conda_platform, *options),
            *("--override-channels", "--channel", "conda-forge", f"python={PYTHON_VERSION}", "llvm-openmp"),
            CONDA_OVERRIDE_OSX="13",
        )


def cross_compile_wheel(target, platform_tag, **definitions):
    settings = [f"cmake.define.{name}={value}" for name, value in (definitions | {"HSA_TARGET": target}).items()]
    settings += ["cmake.toolchain-file=cmake/zig.cmake", "install.strip=false"]
    return build_wheel(target, *settings, _PYTHON_HOST_PLATFORM=platform_tag)


def install_windows_packages(directory, *arguments):
    shutil.rmtree(directory, ignore_errors=True)
    run_command(*PIP, "install", "--target", directory, "--platform=win_amd64", "--only-binary=:all:", *arguments)


def run_wine(*command, **variables):
    """Run a Windows program, and stop if it fails. Python under Wine starts only if its standard streams are pipes."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        ["wine", *command], cwd=ROOT, env=inherited | WINE_VARIABLES | variables, **streams
    ) as process:
        process.stdin.close()
        while output := process.stdout.read1():
            sys.stdout.buffer.write(output)
            sys.stdout.buffer.flush()
    if process.returncode:
        sys.exit(process.returncode)


def prepare_wine_environment():
    """Set up Windows 10 under Wine, with Python and the packages of the tests."""
    install_target_python(WINDOWS_PREFIX, "win-64")
    (WINDOWS_PREFIX / "DLLs" / "_wmi.pyd").unlink(missing_ok=True)  # It is optional, and aborts under Wine 8.
    requirements = [*read_requirements("required", "test"), *WINDOWS_ONLY_REQUIREMENTS]
    site_directory = WINDOWS_PREFIX / "Lib" / "site-packages"
    stamp_file = site_directory / "requirements.txt"
    if not stamp_file.exists() or stamp_file.read_text().splitlines() != requirements:
        print("Installing the tests' packages for Windows", file=sys.stderr)
        install_windows_packages(site_directory, *requirements)
        run_wine("winecfg", "-v", "win10")
        stamp_file.write_text("\n".join(requirements))
    # Under Wine 8, an event loop now and then misses a wake-up from another thread, which hangs Zarr. This one polls.
    (site_directory / "hsa.pth").write_text(
        "../../../site\nimport asyncio; asyncio.new_event_loop = asyncio.SelectorEventLoop\n"
        "import selectors; selectors.SelectSelector.select = lambda self, timeout=None, "
        "select=selectors.SelectSelector.select: select(self, 0.05 if timeout is None else min(timeout, 0.05))\n"
    )
    library = Path(WINE_VARIABLES["WINEPREFIX"], "drive_c", "windows", "system32", "bcryptprimitives.dll")
    if not library.exists():
        run_command(
            *(PYTHON, "-m", "ziglang", "cc", "--target=x86_64-windows-gnu", "-shared", "-nostdlib", "-O2", "-s"),
            *(ROOT / "tools" / "bcryptprimitives.c", "-ladvapi32", "-o", library),
            cwd=WINDOWS_DIRECTORY,
        )


def test_windows_wheel(*pytest_arguments):
    require_programs("micromamba", "wine")
    prepare_wine_environment()
    wheel = cross_compile_wheel(
        "windows",
        "win-amd64",
        Python_INCLUDE_DIR=WINDOWS_PREFIX / "include",
        Python_SABI_LIBRARY=WINDOWS_PREFIX / "libs" / "python3.lib",
        OpenMP_ROOT=WINDOWS_PREFIX / "Library",
    )
    wheelhouse = ROOT / "wheelhouse"
    run_command(BIN / "delvewheel", "repair", "--add-path", WINDOWS_PREFIX / "Library" / "bin", "-w", wheelhouse, wheel)
    install_windows_packages(WINDOWS_DIRECTORY / "site", "--no-deps", wheelhouse / wheel.name)
    python = WINDOWS_PREFIX / "python.exe"
    run_wine(python, Path("tests", "installed.py"), "--require-openmp", "--require-instruction-set=avx2")
    run_wine(python, "-m", "pytest", "-rs", *pytest_arguments)


def compile_macos_wheel():
    """Compile and link for arm64. Nothing here can run the result, or bundle its OpenMP runtime."""
    require_programs("micromamba")
    install_target_python(MACOS_PREFIX, "osx-arm64", "--no-deps")
    wheel = cross_compile_wheel(
        "macos",
        "macosx-12.0-arm64",
        Python_INCLUDE_DIR=MACOS_PREFIX / "include" / f"python{PYTHON_VERSION}",
        OpenMP_ROOT=MACOS_PREFIX,
    )
    with zipfile.ZipFile(wheel) as archive:
        modules = {name: archive.read(name) for name in archive.namelist() if name.endswith(".so")}
    if others := [name for name, content in modules.items() if not content.startswith(MACH_O_ARM64_HEADER)]:
        sys.exit(f"{', '.join(others)} in {wheel.name} are not Mach-O files for arm64")
    if b"libomp.dylib" not in modules["hsa/_core.abi3.so"]:
        sys.exit(f"{wheel.name} is built without OpenMP")
    print(f"{wheel.relative_to(ROOT)} holds {len(modules)} modules for arm64")


if __name__ == "__main__":
    {"windows": test_windows_wheel, "macos": compile_macos_wheel}[sys.argv[1]](*sys.argv[2:])
