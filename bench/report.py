"""Run benchmarks, store their tables in data files, and write those tables into the docs.

A benchmark is a function that returns a `Table`, or None if it only saves figures. Its parameters are named after the
options of its script. The script lists its benchmarks by name::

    def measure_gain(image_directory):
        return Table(["image", "dB"], [("camera", "+1.20")])

    if __name__ == "__main__":
        run_benchmarks(images.make_image_parser(__doc__), {"gain": measure_gain})

`python bench/SCRIPT.py [NAME ...]` runs the named benchmarks, by default all. Each table is printed, and stored in
bench/results/NAME.json with its command, the version, the commit and the processor. Then the text between
`<!-- table: NAME -->` and `<!-- end of table -->` is replaced in README.md and docs/*.md. `--dry-run` stores no table,
and saves figures in bench/out.

`python bench/report.py` rewrites the pages from the data files without measuring. tests/test_manual.py checks that they
agree, so put measured figures in tables, never in prose.
"""

import argparse
import inspect
import json
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hsa
from hsa._platform import runtime

ROOT = Path(__file__).resolve().parents[1]
RESULT_DIRECTORY = ROOT / "bench" / "results"
OUTPUT_DIRECTORY = ROOT / "bench" / "out"  # ignored by git
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TABLE_BLOCK = re.compile(r"^(<!-- table: (\w+) -->\n).*?^(<!-- end of table -->)$", re.DOTALL | re.MULTILINE)

figure_directory = ROOT / "docs" / "images"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Iterable[Sequence]


def time_interleaved(functions, repetition_count=5):
    """Return each function's minimum time in seconds, by name. Interleaving spreads other load over all of them."""
    best = dict.fromkeys(functions, np.inf)
    for _ in range(repetition_count):
        for name, run in functions.items():
            start = time.perf_counter()
            run()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def format_row(cells):
    return "| " + " | ".join(map(str, cells)) + " |"


def format_header(header):
    return f"{format_row(header)}\n|{'---|' * len(header)}"


def print_table(header, rows):
    """Print a Markdown table as its rows are computed, and return their cells as strings."""
    print(f"\n{format_header(header)}")
    printed_rows = []
    for row in rows:
        printed_rows.append([str(cell) for cell in row])
        print(format_row(printed_rows[-1]), flush=True)
    return printed_rows


def describe_processor():
    cpu_info = Path("/proc/cpuinfo")
    fields = (
        dict(re.findall(r"^(.+?)\t*: (.*)$", cpu_info.read_text("utf-8"), re.MULTILINE)) if cpu_info.exists() else {}
    )
    name = fields.get("model name") or platform.processor() or platform.machine()
    # A virtual machine's model name omits the generation, which the family identifies.
    family = f" (family {fields['cpu family']})" if "cpu family" in fields else ""
    return f"{name}{family}, {runtime.instruction_set}, {runtime.resolve_thread_count(None)} cores"


def describe_commit():
    """Return the last commit that changed src/, and note any uncommitted change there."""

    def run_git(*arguments):
        return subprocess.check_output(["git", *arguments, "--", "src"], cwd=ROOT, text=True).strip()

    return run_git("log", "-1", "--format=%h") + " with uncommitted changes" * bool(run_git("status", "--porcelain"))


def load_result(name):
    return json.loads((RESULT_DIRECTORY / f"{name}.json").read_text("utf-8"))


def store_result(name, result):
    """Write `result` as JSON with one row on each line, which keeps diffs readable."""
    fields = [f'  "{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in result.items() if key != "rows"]
    rows = ",\n".join(f"    {json.dumps(row, ensure_ascii=False)}" for row in result["rows"])
    text = "{\n" + ",\n".join([*fields, f'  "rows": [\n{rows}\n  ]']) + "\n}\n"
    (RESULT_DIRECTORY / f"{name}.json").write_text(text, "utf-8")


def format_result(name):
    if not (RESULT_DIRECTORY / f"{name}.json").exists():
        return f"The benchmark `{name}` has not been run."
    result = load_result(name)
    table = "\n".join([format_header(result["header"]), *map(format_row, result["rows"])])
    commit = f" ({result['commit']})" if result["commit"] else ""
    return f"{table}\n\n<sub>`{result['command']}`; hsa {result['version']}{commit}; {result['processor']}</sub>"


def fill_tables(text):
    """Return `text` with each marked table regenerated from its data file."""
    return TABLE_BLOCK.sub(lambda match: f"{match[1]}\n{format_result(match[2])}\n\n{match[3]}", text)


def update_pages():
    for page in PAGES:
        page.write_text(fill_tables(page.read_text("utf-8")), "utf-8")


def format_command(parser, name, options):
    """Return the command that repeats one benchmark. An option with a metavar is a local path, and is not recorded."""
    words = ["python", f"bench/{Path(sys.argv[0]).name}", name]
    for action in parser._actions:
        if options.get(action.dest, action.default) != action.default:
            words += [action.option_strings[0], action.metavar or str(options[action.dest])]
    return " ".join(words)


def run_benchmarks(parser: argparse.ArgumentParser, benchmarks):
    """Run those of `benchmarks` that the command line names, and record each table as soon as it is complete."""
    global figure_directory
    parser.add_argument("names", nargs="*", choices=list(benchmarks), help="the benchmarks to run (default: all)")
    parser.add_argument("--dry-run", action="store_true", help="store no table, and save figures in bench/out")
    flags = parser.parse_args()
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    if flags.dry_run:
        figure_directory = OUTPUT_DIRECTORY
    provenance = {"version": hsa.__version__, "commit": describe_commit(), "processor": describe_processor()}
    for name in flags.names or benchmarks:
        parameters = inspect.signature(benchmarks[name]).parameters
        options = {key: value for key, value in vars(flags).items() if key in parameters}
        if (table := benchmarks[name](**options)) is None:
            continue
        cells = {"header": list(table.header), "rows": print_table(*table)}
        if not flags.dry_run:
            store_result(name, {"command": format_command(parser, name, options)} | provenance | cells)
            update_pages()


def save_figure(figure, name):
    """Write a figure for the manual, in grey levels if it has no colour, which keeps it small."""
    import matplotlib.pyplot as plt
    from PIL import Image

    path = figure_directory / name
    figure.savefig(path, dpi=100)
    plt.close(figure)
    image = Image.open(path).convert("RGB")
    image.convert("RGB" if np.ptp(image, axis=-1).any() else "L").save(path, optimize=True)


def save_panels(name, *rows, limits=(0, 255)):
    """Save rows of images; each row maps titles to arrays."""
    import matplotlib.pyplot as plt

    columns = len(rows[0])
    figure, grid = plt.subplots(
        len(rows), columns, figsize=(2.6 * columns, 2.85 * len(rows)), squeeze=False, layout="constrained"
    )
    for axes, row in zip(grid, rows, strict=True):
        for axis, (title, image) in zip(axes, row.items(), strict=True):
            displayed = np.clip(image / limits[1], 0, 1) if image.ndim == 3 else image
            axis.imshow(displayed, cmap="gray", vmin=limits[0], vmax=limits[1], interpolation="nearest")
            axis.set_title(title, fontsize=10)
            axis.set_axis_off()
    save_figure(figure, name)


if __name__ == "__main__":
    update_pages()
