"""The manifest lists every trained model with its true hash, and no model is stale."""

import hashlib
import json

import pytest

from hsa._models.registry import WEIGHTS_DIRECTORY

MANIFEST = json.loads(WEIGHTS_DIRECTORY.with_name("manifest.json").read_text())
HASHES = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in WEIGHTS_DIRECTORY.iterdir()}
KNOWN_STALE = {}  # the reason, by file name


def test_manifest_lists_exactly_the_weight_files():
    assert MANIFEST.keys() == HASHES.keys()


@pytest.mark.parametrize("name", MANIFEST)
def test_record_is_complete_and_has_the_hash_of_its_file(name):
    record = MANIFEST[name]
    assert record.keys() == {"sha256", "command", "settings", "training_data", "validation", "dependencies"}
    assert record["sha256"] == HASHES[name]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.xfail(reason=KNOWN_STALE[name], raises=AssertionError, strict=True))
        if name in KNOWN_STALE
        else name
        for name in MANIFEST
    ],
)
def test_model_was_trained_on_the_current_dependencies(name):
    recorded = MANIFEST[name]["dependencies"]
    assert recorded == {dependency: HASHES.get(dependency, "deleted") for dependency in recorded}
