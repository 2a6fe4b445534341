"""The `hsa` command: its flags, its outputs and its errors."""

import inspect
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.command_line import QUICK, compute_rms, list_files, make_step_image, read_pixels, run_restore

import hsa
from hsa._tiling import threads
from hsa.cli import arguments, main


@pytest.fixture(autouse=True)
def create_inputs(working_directory):
    np.save("a.npy", make_step_image()[1])
    Image.fromarray(make_step_image()[1].round().astype("u1")).save("a.png")


@pytest.fixture
def forbid_restoration(monkeypatch):
    """Fail the test if the restoration starts."""
    monkeypatch.setattr(hsa, "restore", lambda *args, **options: pytest.fail("the restoration started"))


def test_the_default_restores_and_is_the_library_rounded(capsys):
    assert main(["restore", "a.png", "-o", "b.png"]) == 0
    np.testing.assert_array_equal(
        read_pixels("b.png"), np.rint(hsa.restore(read_pixels("a.png"))).astype("u1"), strict=True
    )
    assert compute_rms(read_pixels("b.png") - make_step_image()[0]) < 3
    sigma, prior = hsa.estimate_noise(read_pixels("a.png")).std(120), hsa.choose_prior(read_pixels("a.png")).name
    assert capsys.readouterr() == (f"a.png -> b.png (40x48, sigma {sigma:.3g}, prior {prior})\n", "")


@pytest.mark.parametrize(
    ("flags", "expected_summary"),
    [
        ("--sigma 7", "sigma 7, prior pairs"),
        (
            "--noise Poisson(gain=4,offset=1000,read_noise=500) --prior Well(10,3)",
            f"sigma 500, prior {hsa.priors.Well(10, 3)}",
        ),
    ],
)
def test_the_summary_names_the_specified_noise_and_prior(flags, expected_summary, capsys):
    assert run_restore(f"a.npy -o b.npy {flags}") == 0
    assert capsys.readouterr().out == f"a.npy -> b.npy (40x48, {expected_summary})\n"


@pytest.mark.parametrize(
    ("flags", "plan_count"),
    [
        ("a.npy --effort 0.2 --strength 2 --workers 1", 1),
        ("a.npy --psf gaussian:1 --effort 0.1 --fill", 1),
        ("a.npy --uncertainty", 1),
        ("a.npy --uncertainty --estimate map --prior pairs", 2),
        ("bands.tif --effort 0.1", 2),
    ],
)
def test_verbose_prints_the_plans_that_run(flags, plan_count, monkeypatch, capsys):
    bands = np.stack([make_step_image()[1].astype("f4") + index for index in range(4)], axis=-1)
    tifffile.imwrite("bands.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    executed_plans, restore_block = [], threads.restore_block

    def record_plan(observation, plan, progress):
        executed_plans.append(repr(plan))
        return restore_block(observation, plan, progress)

    monkeypatch.setattr(threads, "restore_block", record_plan)
    assert main(["restore", *flags.split(), "-o", "b.tif", "--sigma", "10", "--verbose"]) == 0
    output = capsys.readouterr()
    assert re.findall(r"(?ms)Plan\(.*?^\)", output.err) == executed_plans
    assert len(executed_plans) == plan_count and "Plan" not in output.out


def test_every_option_of_restore_has_a_flag():
    flags = vars(arguments.parse_arguments(["restore", "a.png", "-o", "b.png"]))
    assert set(inspect.signature(hsa.restore).parameters) - set(flags) == {"g"}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--strength 2 --rng 5 --workers 2", {"strength": 2, "rng": 5}),
        ("--estimate map --effort 0.1", {"estimate": "map", "effort": 0.1}),
        ("--prior Well(10,3)", {"prior": hsa.priors.Well(10, 3)}),
        ("--spacing 3,1", {"spacing": (3, 1)}),
        ("--axes 1", {"axes": (1,)}),
        ("--init init.npy", {"init": make_step_image()[0]}),
        ("--mask mask.png --fill", {"mask": np.eye(40, 48) > 0, "fill": True}),
        ("--clip=,185", {"noise": hsa.noise.Gaussian(10, clip=(None, 185))}),
        ("--sigma sigma.npy", {"noise": hsa.noise.Gaussian(np.linspace(5, 15, 48)[None])}),
        ("--noise Rician()", {"noise": hsa.noise.Rician()}),
        ("--noise poisson", {"noise": hsa.noise.Poisson()}),
        ("--noise Poisson(2,offset=-5)", {"noise": hsa.noise.Poisson(2, offset=-5)}),
    ],
)
def test_flags_match_the_library_arguments(flags, options):
    np.save("init.npy", make_step_image()[0])
    np.save("sigma.npy", np.linspace(5, 15, 48))
    Image.fromarray(np.eye(40, 48) > 0).convert("RGBA").save("mask.png")
    assert (
        run_restore(f"a.npy -o b.npy {flags}" + " --sigma 10" * ("--noise" not in flags and "--sigma" not in flags))
        == 0
    )
    expected = hsa.restore(make_step_image()[1], **(QUICK | {"noise": hsa.noise.Gaussian(10)} | options))
    np.testing.assert_array_equal(np.load("b.npy"), expected)


def test_float32_keeps_the_full_result():
    assert run_restore("a.png -o b.tif --sigma 10 --dtype float32") == 0
    np.testing.assert_array_equal(tifffile.imread("b.tif"), hsa.restore(read_pixels("a.png"), 10, **QUICK), strict=True)


def test_uncertainty_and_comparison():
    assert run_restore("a.png -o b.png --sigma 10 --uncertainty --compare") == 0
    expected = hsa.posterior(read_pixels("a.png"), 10, **QUICK).std
    np.testing.assert_array_equal(tifffile.imread("b_std.tif"), expected, strict=True)
    before, after, residual = (panel[60:200, 30:120, 0] for panel in np.array_split(read_pixels("b_compare.png"), 3, 1))
    assert before.std() > 3 * after.std() and abs(residual.mean() - 128) < 10 < residual.std()
    assert run_restore("a.png -o c.png --sigma 10 --uncertainty std.npy --compare comparison.jpg") == 0
    assert (
        np.load("std.npy").shape == (40, 48)
        and read_pixels("comparison.jpg").shape == read_pixels("b_compare.png").shape
    )
    np.testing.assert_array_equal(read_pixels("c.png"), read_pixels("b.png"))


def test_noise_prints_a_model_that_restore_takes(capsys):
    np.save("large.npy", make_step_image((128, 128))[1])
    assert main(["noise", "absent.png", "large.npy"]) == 1
    sigma, model = re.fullmatch(r"large.npy: sigma (\S+), (.*)\n", capsys.readouterr().out).groups()
    assert float(sigma) == pytest.approx(10, rel=0.05)
    parsed = arguments.parse_arguments(["restore", "a.png", "-o", "b.png", "--noise", model]).noise
    assert parsed.sigma == pytest.approx(hsa.estimate_noise(np.load("large.npy")).sigma, rel=1e-5)


def create_structured_noise_images():
    rng, truth = np.random.default_rng(0), hsa.scenes.regions((128, 128), 4, slope=0, channels=3)
    max_value = rng.normal(size=truth.shape)
    grey, uniform = truth[..., 0] + 6 * max_value[..., 0], rng.random((128, 128))
    return {
        "spectrum": truth + 4 * (max_value + np.roll(max_value, 1, 0) + max_value[..., :1]),
        "variation": truth[..., 0] + max_value[..., 0] * np.where(np.arange(128) < 64, 3, 30),
        "column_offsets": grey + 6 * max_value[0, :, 1],
        "mosaic": truth[..., 0] * np.tile([[0.5, 1], [1, 0.6]], (64, 64)) + 4 * max_value[..., 0],
        "nodata": np.where(uniform < 0.03, -9999.123456, grey),
        "impulses": np.where(uniform < 0.05, 300 * (uniform < 0.025), grey),
        "looks": truth[..., 0] * rng.gamma(4, 1 / 4, uniform.shape),
    }


@pytest.mark.parametrize("feature", create_structured_noise_images())
def test_every_estimated_model_round_trips_through_its_text(feature, capsys):
    np.save("structured.npy", create_structured_noise_images()[feature])
    assert main(["noise", "structured.npy"]) == 0
    text = capsys.readouterr().out.split(", ", 1)[1].strip()
    parsed = arguments.parse_arguments(["restore", "a.png", "-o", "b.png", "--noise", text]).noise
    model = hsa.estimate_noise(np.load("structured.npy"))
    assert feature in model.get_nondefault_parameters() and len(text) < 1500
    assert (type(parsed), parsed.get_nondefault_parameters().keys(), parsed.nodata) == (
        type(model),
        model.get_nondefault_parameters().keys(),
        model.nodata,
    )
    for name, value in model.get_nondefault_parameters().items():
        np.testing.assert_allclose(getattr(parsed, name), value, rtol=1e-5)
    assert run_restore("structured.npy -o b.npy --noise " + text.replace(" ", "")) == 0


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_the_demo_needs_numpy_alone():
    blocked_modules = "dict.fromkeys('PIL dask imagecodecs netpbmfile scipy tifffile tqdm zarr'.split())"
    printed = run_python(
        f"import sys, runpy; sys.modules.update({blocked_modules}); sys.argv[1:] = ['demo']\n"
        "runpy.run_module('hsa', run_name='__main__')"
    )
    assert float(re.search(r"gain of (\S+) dB", printed)[1]) > 8
    assert list_files() == ["a.npy", "a.png"]


def test_a_format_loads_its_own_library_only():
    command_line = ["restore", "a.png", "-o", "b.png", "--sigma", "0", "-q"]
    loaded = run_python(f"import sys; from hsa.cli import main; main({command_line}); print(*sys.modules)").split()
    assert {"PIL", "dask", "imagecodecs", "netpbmfile", "tifffile", "tqdm", "zarr"} & set(loaded) == {"imagecodecs"}


def test_a_missing_library_names_its_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    assert run_restore("a.png -o b.png") == 1
    assert "'cli'" in capsys.readouterr().err


def test_the_progress_flag_shows_a_bar(capsys):
    assert run_restore("a.png -o b.png --sigma 10 --progress -q") == 0
    out, err = capsys.readouterr()
    assert not out and "a.png" in err and "%|" in err


@pytest.mark.parametrize(
    ("command_line", "cause"),
    [
        ("absent.png -o new/", "no such file"),
        ("partial.png -o b.png", "truncated"),
        (". -o b.png", "is a directory"),
        ("a.png -o b.gif", "must end in"),
        ("a.png -o absent/b.png", "cannot write to the directory absent"),
        ("a.png -o a.npy/directory/", "cannot create the directory"),
        ("a.png -o a.png", "--force"),
        ("a.png -o b.png --uncertainty a.npy", "--force"),
        ("a.png -o b.png --uncertainty std.png", "not float32"),
        ("a.png -o b.png --compare b.png", "different files"),
        ("a.png -o b.png --compare a.png --force", "it is an input"),
        ("a.png -o b.png --compare c.tif", "must end in .png"),
        ("a.png -o b.png --dtype float32", "not float32"),
        ("a.png -o b.png --format tif", "--format is for a directory"),
        ("a.png -o b.png --max-pixels 100", "limit is 100"),
        ("a.png -o b.png --mask absent.png", "--mask absent.png: no such file"),
        ("a.png -o b.png --mask nan.npy", "does not fit"),
        ("nan.npy -o b.npy --axes 1,2 --dtype uint8", "(NaN) pixels"),
        ("a.png -o b.png --axes 0,2", "--axes has axis 2, but the image has only 2"),
        ("a.png -o b.png --spacing 1,2,3", "--spacing needs one entry for each of the 2"),
        ("a.png -o b.png --axes 0 --channel-axis 0", "--axes must differ from each other and from --channel-axis"),
        ("a.png -o b.png --array red", "--array is for Zarr, HDF5 and FITS"),
        ("a.png a.npy -o b.png", "must name a directory"),
        ("nan.npy -o b.npy", "--channel-axis 0 for colour, --axes 1,2 for independent frames, or --channel-axis none"),
        ("a.npy -o b.npy --nodata=-1 --dtype uint8", "cannot hold the no-data value"),
    ],
)
def test_an_error_prints_one_line_before_the_restoration_and_changes_nothing(
    command_line, cause, forbid_restoration, capsys
):
    Path("partial.png").write_bytes(Path("a.png").read_bytes()[:500])
    np.save("nan.npy", np.full((3, 9, 9), np.nan))
    before = {name: Path(name).read_bytes() for name in list_files()}
    assert run_restore(command_line) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert {name: Path(name).read_bytes() for name in list_files()} == before


@pytest.mark.parametrize(
    "command_line",
    [
        "a.png -o b.png --sigma -1",
        "a.png -o b.png --sigma nan",
        "a.png -o b.png --sigma 1 --noise poisson",
        "a.png -o b.png --effort 0",
        "a.png -o b.png --clip 9,1",
        "a.png -o b.png --prior unknown",
        "a.png -o b.png --noise print(1)",
        "a.png -o b.png --noise Poisson(gain=-1)",
        "--force --compare a.png a.npy -o out",
    ],
)
def test_an_invalid_flag_prints_one_line(command_line, capsys):
    with pytest.raises(SystemExit, match="2"):
        run_restore(command_line)
    out, err = capsys.readouterr()
    assert not out and len(err.splitlines()) == 1


def test_force_replaces_even_the_input():
    assert run_restore("a.png -o a.png --sigma 10 --force") == 0
    assert compute_rms(read_pixels("a.png") - make_step_image()[0]) < 3 and list_files() == ["a.npy", "a.png"]


def test_a_batch_continues_after_an_invalid_file_and_a_duplicate_output(capsys):
    Path("other").mkdir()
    Image.new("L", (5, 5)).save("other/a.png")
    Path("bad.png").write_text("not a picture")
    assert run_restore("bad.png a.png other/a.png a.npy -o out --sigma 0 --force") == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "bad.png" in first and "already holds the result for a.png" in second
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.npy", "a.png"]
    np.testing.assert_array_equal(read_pixels("out/a.png"), read_pixels("a.png"))


def test_inputs_with_the_same_stem_get_distinct_comparison_names():
    assert run_restore("a.png a.npy -o out --sigma 0 --compare comparisons") == 0
    assert sorted(path.name for path in Path("comparisons").iterdir()) == ["a_npy_compare.png", "a_png_compare.png"]


def test_a_batch_never_replaces_an_input_with_the_result_for_another(capsys):
    original = Path("a.npy").read_bytes()
    assert run_restore("a.png a.npy -o . --format npy --sigma 0 --force") == 1
    assert "it is an input" in capsys.readouterr().err and Path("a.npy").read_bytes() == original


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_nothing(signal_number):
    script = "from signal import *; signal(SIGINT, default_int_handler); "
    script += "import hsa.cli; exit(hsa.cli.main())"
    command_line = shlex.split("restore a.npy -o b.npy --sigma 10 --prior pairs --effort 10000 --progress")
    with subprocess.Popen([sys.executable, "-c", script, *command_line], stderr=subprocess.PIPE) as process:
        process.stderr.read(1)  # The progress bar has started.
        time.sleep(0.1)
        process.send_signal(signal_number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 128 + signal_number and list_files() == ["a.npy", "a.png"]
