"""The flags of each command."""

import argparse
import ast
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from hsa import noise, priors
from hsa._base import checks

from ..files import MAX_SAMPLE_COUNT
from ..files.formats import FORMATS_BY_SUFFIX, READABLE_FORMAT_NAMES
from . import psf

_DTYPES = ("uint8", "uint16", "int16", "int32", "float32", "float64")
OUTPUT_FLAGS = ("output", "uncertainty", "compare")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


class _OptionalOutputAction(argparse.Action):
    """A flag with an optional path, which must not consume an input as that path."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if not namespace.inputs and isinstance(value, Path) and value.is_file():
            parser.error(f"{flag} would write to {value}, which exists: put {flag} after the inputs")
        setattr(namespace, self.dest, value)


def _forward_error_message(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    """Re-raise the errors of `convert_to_format` as ArgumentTypeError, the only type whose message argparse prints."""

    def convert_argument(text: str) -> Any:
        try:
            return convert(text)
        except (ValueError, TypeError) as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return convert_argument


def _make_float_parser(**limit: float) -> Callable[[str], float]:
    return _forward_error_message(lambda text: checks.validate_float("the value", float(text), **limit))


def _make_int_parser(at_least: int) -> Callable[[str], int]:
    return _forward_error_message(lambda text: checks.validate_int("the value", int(text), at_least=at_least))


def _make_list_parser(convert: Callable[[str], Any]) -> Callable[[str], Any]:
    return _forward_error_message(lambda text: tuple(convert(item) for item in text.split(",")))


def _parse_sigma(text: str) -> float | Path:
    try:
        float(text)
    except ValueError:
        return Path(text)
    return _make_float_parser(at_least=0)(text)


def _parse_clip(text: str) -> Any:
    if text == "none":
        return -math.inf, math.inf
    return noise.Gaussian(1, clip=[float(limit) if limit else None for limit in text.split(",")]).clip


def _parse_nodata(text: str) -> float | str:
    return text if text == "none" else int(text) if text.lstrip("-").isdigit() else float(text)


def _parse_model(module: ModuleType, base: type, text: str) -> Any:
    """Construct the object of `module` that the Python expression `text` denotes, without executing `text`."""

    def evaluate_node(node: ast.expr) -> Any:
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in module.__all__:
                keywords = {str(keyword.arg): evaluate_node(keyword.value) for keyword in node.keywords}
                return getattr(module, name)(*map(evaluate_node, node.args), **keywords)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return tuple(map(evaluate_node, items))
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -evaluate_node(operand)
            case ast.Name(id="inf"):
                return math.inf
            case ast.Constant(value=constant):
                return constant
        raise SyntaxError

    try:
        value = evaluate_node(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError:
        value = None
    if not isinstance(value, base) or type(value) is base:
        raise ValueError(f"{text!r} is neither a known name nor a model of {module.__name__}")
    return value


def _parse_noise(text: str) -> Any:
    return noise.Poisson() if text.lower() == "poisson" else _parse_model(noise, noise.Noise, text)


def _parse_prior(text: str) -> Any:
    return text if text in ("auto", *priors.NAMES) else _parse_model(priors, priors.Prior, text)


def _add_reading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", type=Path, metavar="IN", help=READABLE_FORMAT_NAMES)
    add = parser.add_argument_group("reading", "By default, what the file says.").add_argument
    add("--array", action="append", default=[], metavar="NAME", help="an array of a Zarr, HDF5 or FITS file to read")
    add("--mask", type=Path, metavar="FILE", help="an image that is not 0 where pixels are missing")
    add(
        "--nodata", type=_forward_error_message(_parse_nodata), metavar="V", help="the value of missing pixels, or none"
    )
    add("--axes", type=_make_list_parser(int), metavar="A,B,...", help="the spatial axes, counted from 0")
    parse_axis = _forward_error_message(
        lambda text: text if text == "auto" else None if text.lower() == "none" else int(text)
    )
    add(
        "--series-axis",
        type=parse_axis,
        default="auto",
        metavar="A",
        help="the axis whose frames or bands show the same scene, or none; by default a stated time or spectral axis",
    )
    add(
        "--channel-axis",
        type=parse_axis,
        default="auto",
        metavar="A",
        help="the axis of channels that share their edges, or none",
    )
    add(
        "--max-pixels",
        type=_make_int_parser(1),
        default=MAX_SAMPLE_COUNT,
        metavar="N",
        help=f"refuse to load more samples than this (default: {MAX_SAMPLE_COUNT:,})",
    )


def _add_restoring_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("restoring")
    add, add_exclusive = group.add_argument, group.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--sigma",
        type=_parse_sigma,
        metavar="S",
        help="the noise's standard deviation, or a map (default: estimate)",
    )
    add_exclusive(
        "--noise",
        type=_forward_error_message(_parse_noise),
        metavar="MODEL",
        help="poisson, or as in 'Poisson(gain=2, offset=100)'",
    )
    add(
        "--psf",
        type=_forward_error_message(psf.parse_psf),
        metavar="PSF",
        help="undo this blur: a file, or gaussian:W or gaussian:Z,Y,X with standard deviations in pixels",
    )
    add(
        "--clip",
        type=_forward_error_message(_parse_clip),
        metavar="LOW,HIGH",
        help="where the sensor saturates, or none",
    )
    add(
        "--prior",
        type=_forward_error_message(_parse_prior),
        default="auto",
        help=f"auto (default), {', '.join(priors.NAMES)}, or as in 'Well(10, 3)'",
    )
    add(
        "--strength",
        type=_make_float_parser(above=0),
        default=1.0,
        metavar="X",
        help="above 1 smooths more, below 1 less",
    )
    add("--estimate", choices=("mean", "map"), default="mean", help="lowest error (default) or lowest energy")
    add("--effort", type=_make_float_parser(above=0), default=1.0, metavar="X", help="scales the work (default: 1)")
    add("--fill", action="store_true", help="inpaint missing pixels")
    add(
        "--spacing",
        type=_make_list_parser(_make_float_parser(above=0)),
        metavar="Z,Y,X",
        help="a voxel's size (default: the file's)",
    )
    add("--init", type=Path, metavar="FILE", help="the starting state")
    add("--rng", "--seed", type=_make_int_parser(0), default=0, metavar="SEED", help="the random seed (default: 0)")
    add("--workers", type=_make_int_parser(1), metavar="N", help="threads (default: all cores)")
    add("--scheduler", metavar="ADDRESS", help="from Zarr to Zarr, run on this Dask cluster")
    add("--progress", action=argparse.BooleanOptionalAction, help="show a bar (default: on a terminal)")


def _add_writing_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("writing").add_argument
    add(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="a file, whose suffix sets the format, or a directory",
    )
    add(
        "--format",
        choices=[suffix[1:] for suffix in FORMATS_BY_SUFFIX],
        metavar="SUFFIX",
        help="the format in a directory",
    )
    add(
        "--dtype",
        choices=_DTYPES,
        help="the type of the values, which are never rescaled (default: the input's)",
    )
    optional_output: dict[str, Any] = {
        "action": _OptionalOutputAction,
        "nargs": "?",
        "const": True,
        "type": Path,
        "metavar": "PATH",
    }
    add("--uncertainty", help="write a map of standard deviations (default: OUT_std.tif)", **optional_output)
    add("--compare", help="draw before, after and residual (default: OUT_compare.png)", **optional_output)
    add("-f", "--force", action="store_true", help="replace existing files")
    add("-q", "--quiet", action="store_true", help="do not list what is written")
    add("--verbose", action="store_true", help="print the plan of each restoration on standard error")


class _VersionAction(argparse.Action):
    def __call__(self, parser: Any, *unused: Any) -> None:
        from importlib.metadata import version  # slow to import

        print("hsa", version("hsa"))
        parser.exit()


def get_side_input_paths(flags: argparse.Namespace) -> dict[str, Path]:
    """Return the files that flags name for reading: every path, unless its flag is in `OUTPUT_FLAGS`."""
    return {name: path for name, path in vars(flags).items() if isinstance(path, Path) and name not in OUTPUT_FLAGS}


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="hsa", description="Image restoration by Hastings simulated annealing.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str, usage: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.", usage=usage)

    restore = add_command("restore", "remove the noise from image files", "hsa restore IN... -o OUT [options]")
    _add_writing_flags(restore)
    _add_restoring_flags(restore)
    _add_reading_flags(restore)
    _add_reading_flags(add_command("noise", "print the estimated noise of image files", "hsa noise IN... [options]"))
    add = add_command("demo", "restore a generated scene and print the gain").add_argument
    add("--sigma", type=_make_float_parser(above=0), default=25.0, metavar="S", help="the noise to add (default: 25)")
    add("-o", "--compare", type=Path, metavar="PATH", help="draw before, after and residual")
    add("-f", "--force", action="store_true", help="replace an existing image")
    return parser.parse_args(argv)
