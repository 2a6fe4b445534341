"""The examples of each released manual still run, and the pickles and noise models of each release still load."""

import ast
import functools
import json
import lzma
import pickle

import numpy as np
import pytest
from stored_values import (
    SHAPE,
    STORED_DIRECTORY,
    VERSIONS,
    build_acceptance_rules,
    build_generators,
    build_noise_models,
    build_priors,
)
from support.command_line import run_restore
from support.images import add_gaussian_noise, compute_rms, make_scene
from support.manual import PAGES, extract_examples, run_examples

import hsa
from hsa import noise, priors

G = add_gaussian_noise(make_scene(*SHAPE) / 4 + 30, 5)


@functools.cache
def load_pickles(version):
    return pickle.loads(lzma.decompress((STORED_DIRECTORY / version / "values.pickle.xz").read_bytes()))


def list_values(build_values, *extra_parameters):
    return [
        pytest.param(version, name, fresh, *extra_parameters, id=f"{version} {name}")
        for version in VERSIONS
        for name, fresh in build_values(version).items()
    ]


def list_distinct_examples():
    """Return the pages whose code, apart from comments, is neither in today's manual nor in an earlier one."""

    def dump_syntax(sources):
        return ast.dump(ast.parse("".join(sources)))

    covered, parameters = {dump_syntax(extract_examples(page)) for page in PAGES}, []
    for version in VERSIONS:
        for page, sources in json.loads((STORED_DIRECTORY / version / "examples.json").read_text()).items():
            if dump_syntax(sources) not in covered:
                covered.add(dump_syntax(sources))
                parameters.append(pytest.param(page, sources, id=f"{version} {page}"))
    return parameters


@pytest.mark.parametrize(("page", "sources"), list_distinct_examples())
def test_released_examples_run(page, sources, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page, sources)


@pytest.mark.parametrize(
    ("version", "name", "fresh", "argument"),
    list_values(build_noise_models, "noise") + list_values(build_priors, "prior"),
)
def test_pickled_models_and_priors_equal_fresh_ones_and_restore_identically(version, name, fresh, argument):
    def restore_with(value):
        return hsa.restore(G, **{"noise": noise.Gaussian(5), "prior": "depth", argument: value}, effort=0.2)

    stored = load_pickles(version)[name]
    assert stored == fresh == pickle.loads(pickle.dumps(stored)) and repr(stored) == repr(fresh)
    assert np.array_equal(restore_with(stored), restore_with(fresh))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_pickled_prior_keeps_its_custom_parameters(version):
    stored = load_pickles(version)["own numbers"]
    for prior in stored, pickle.loads(pickle.dumps(stored)):
        assert dict(prior.energy.cliques)["axis"].weight == 0.5
        assert all(np.isfinite(hsa.restore(G, 5, prior=prior, effort=effort)).all() for effort in (0.1, 1))


@pytest.mark.parametrize("name", priors.NAMES[:-1])
def test_a_builtin_prior_pickles_by_its_name(name):
    data = pickle.dumps(priors.named(name))
    assert len(data) < 100 and pickle.loads(data) is priors.named(name)


@pytest.mark.parametrize(
    ("version", "name", "fresh"), list_values(build_generators) + list_values(build_acceptance_rules)
)
def test_pickled_generators_and_rules_equal_fresh_ones(version, name, fresh):
    assert load_pickles(version)[name] == fresh


@pytest.mark.parametrize("version", VERSIONS)
def test_pickled_generators_and_rules_give_the_chain_of_fresh_ones(version):
    stored = load_pickles(version)
    actual, expected = (
        hsa.Sampler(G, 5, prior=priors.Well(5, 3), generator=generator, acceptance=rule).run(np.ones(12)).state
        for generator, rule in ((stored["mix"], stored["barker"]), (build_generators(version)["mix"], "barker"))
    )
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("version", VERSIONS)
def test_pickled_results_keep_every_member(version):
    stored = load_pickles(version)
    for name, members in stored["members"].items():
        assert isinstance(stored[name], hsa.AnnealResult if name == "annealed" else hsa.Posterior)
        np.testing.assert_equal({member: getattr(stored[name], member) for member in members}, members)
    np.testing.assert_allclose(stored["posterior"].interval(), stored["interval"])


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(line, id=f"{version} {line.split('.')[0]}")
        for version in VERSIONS
        for line in (STORED_DIRECTORY / version / "noise.txt").read_text().splitlines()
    ],
)
def test_the_noise_flag_accepts_a_printed_model(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = line.split(", ", 1)[1].replace(" ", "")
    model, truth = eval(text, vars(noise)), np.full((40, 40, 3) if line.startswith("colour") else (40, 40), 200.0)
    g = add_gaussian_noise(truth, model.std(truth)).clip(0)  # `Speckle` rejects negative values
    np.save("in.npy", g)
    assert run_restore(f"in.npy -o out.npy --noise {text}") == 0
    assert np.array_equal(np.load("out.npy"), hsa.restore(g, noise=model, prior="pairs", effort=0.2))
    assert compute_rms(np.load("out.npy") - truth) < compute_rms(g - truth) / 2
