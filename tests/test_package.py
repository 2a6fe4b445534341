"""What importing hsa loads, and the version and configuration that it reports."""

import re
import sys

import numpy as np
import pytest
from support.manual import ROOT
from support.processes import run_in_subprocess

import hsa
from hsa._platform import runtime


def test_importing_and_restoring_load_nothing_optional():
    program = """if True:
        import sys, numpy, numpy.random
        before = set(sys.modules)
        import hsa
        hsa.restore(numpy.random.default_rng(0).normal(size=(40, 40)))
        print(*{name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
    """
    loaded = {name for name in run_in_subprocess(program).split() if "cython" not in name}
    assert loaded - {"numpy"} == {"hsa"}


def test_importing_defers_numpy_random_and_the_stages():
    assert (
        run_in_subprocess("import sys, hsa; print(bool({'numpy.random', 'hsa._stages'} & {*sys.modules}))").strip()
        == "False"
    )


def test_every_public_name_resolves_and_is_listed():
    assert all(getattr(hsa, name).__name__.endswith(name) for name in hsa.__all__)
    assert set(hsa.__all__) <= set(dir(hsa))
    assert not hasattr(hsa, "denoise")


def test_the_changelog_begins_with_this_version():
    latest = re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)[1]
    assert hsa.__version__.startswith(latest + ".")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    with pytest.raises(ImportError, match=r"tqdm is missing.*\[progress\]"):
        hsa.restore(np.zeros((4, 4)), 1, progress=True)


def test_show_config_prints_the_instruction_set_threads_and_versions(capsys):
    hsa.show_config()
    rows = {line[:16].strip(): line[16:].split() for line in capsys.readouterr().out.splitlines()}
    assert rows["instruction set"][0] == runtime.instruction_set
    assert int(rows["threads"][0]) == runtime.resolve_thread_count(None)
    assert rows["numpy"] == [np.__version__]
