"""Every Python example of the manual runs, and every link within it has an existing target."""

import argparse
import doctest
import inspect
import re

import pytest
from support.manual import PAGES, ROOT, extract_examples, run_examples

import hsa
from bench import report

MODULES = [hsa, *(value for name in hsa.__all__ if inspect.ismodule(value := getattr(hsa, name)))]
PUBLIC_OBJECTS = {f"{module.__name__}.{name}": getattr(module, name) for module in MODULES for name in module.__all__}


@pytest.mark.parametrize("page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page.name, extract_examples(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    blocks = re.findall(r"module:: (\S+)\n(.*?)```", reference, re.DOTALL)
    listed = {f"{module}.{name}" for module, block in blocks for name in re.findall(r"^ +(\w+)$", block, re.MULTILINE)}
    listed |= {module for module, _ in blocks}
    listed |= {f"{module}.{name}" for name, module in re.findall(r"{py:data} (\w+)\n:module: (\S+)", reference)}
    assert listed == {"hsa", *PUBLIC_OBJECTS}


def test_docstring_examples_run():
    runner = doctest.DocTestRunner()
    for name, value in PUBLIC_OBJECTS.items():
        if callable(value):
            namespace = vars(inspect.getmodule(value)).copy()
            runner.run(doctest.DocTestParser().get_doctest(value.__doc__, namespace, name, None, None))
    assert runner.tries > 0 and runner.failures == 0


def test_the_citation_has_this_version():
    assert f"\nversion: {hsa.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_tables_agree_with_their_data_files(page):
    assert report.fill_tables(page.read_text("utf-8")) == page.read_text("utf-8"), "run python bench/report.py"


def test_every_data_file_has_a_table_in_the_manual():
    names = {match[2] for page in report.PAGES for match in report.TABLE_BLOCK.finditer(page.read_text("utf-8"))}
    assert names >= {path.stem for path in report.RESULT_DIRECTORY.glob("*.json")}


@pytest.mark.parametrize("is_dry_run", [False, True])
def test_a_benchmark_rewrites_its_own_table(is_dry_run, tmp_path, monkeypatch):
    page, original = tmp_path / "page.md", "before\n<!-- table: gain -->\nstale\n<!-- end of table -->\nafter\n"
    page.write_text(original)
    for name in ("RESULT_DIRECTORY", "OUTPUT_DIRECTORY", "figure_directory"):
        monkeypatch.setattr(report, name, tmp_path)
    monkeypatch.setattr(report, "PAGES", [page])
    monkeypatch.setattr(report, "describe_commit", lambda: "abc1234")
    monkeypatch.setattr("sys.argv", ["script.py", "gain", "--images", "/private/path", *["--dry-run"] * is_dry_run])
    parser = argparse.ArgumentParser()
    parser.add_argument("--images", dest="image_directory", metavar="DIR")

    def measure_gain(image_directory):
        return report.Table(["image", "dB"], iter([("camera", len(image_directory))]))

    report.run_benchmarks(parser, {"gain": measure_gain, "unselected": pytest.fail})
    if is_dry_run:
        assert page.read_text() == original and not (tmp_path / "gain.json").exists()
        return
    caption = (
        f"`python bench/script.py gain --images DIR`; hsa {hsa.__version__} (abc1234); {report.describe_processor()}"
    )
    table = f"\n| image | dB |\n|---|---|\n| camera | 13 |\n\n<sub>{caption}</sub>\n"
    assert page.read_text() == original.replace("stale", table)
