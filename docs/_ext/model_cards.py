"""A Sphinx extension that appends a card for each entry of the model manifest to models.md."""

import fnmatch
import json

import numpy as np

from hsa._models.registry import WEIGHTS_DIRECTORY, load_model_parameters

# By a pattern of file names. The first match applies.
PURPOSES = {
    "network_*": "A [U-Net](architecture.md#the-network) that corrects the chain's mean and predicts its own error.",
    "prior_selector*": 'The perceptron that selects a built-in prior under `prior="auto"`.',
    "small_image_prior_selector*": "The perceptron that selects the prior of a small image, without pilot chains.",
    "prior_*": "The parameters of the [built-in prior](guide.md#a-grey-image) of this name.",
    "noise_*": "A part of the [blind noise estimator](noise.md#how-it-is-estimated).",
    "*error*": "A regression for the standard deviation that [`posterior`](architecture.md#uncertainty) reports.",
}


def format_value(value):
    """Return a manifest value as the text of a table cell."""
    if isinstance(value, dict):
        items = (f"{key.replace('_', ' ')}: {format_value(item)}" for key, item in value.items() if "sha256" not in key)
        return f"({'; '.join(items)})"
    return f"{value:,}" if isinstance(value, int) else str(value).replace("|", r"\|").replace("*", r"\*")


def format_fields(fields):
    return format_value(fields)[1:-1] if fields else "none"


def describe_size(file_name):
    size = f"{(WEIGHTS_DIRECTORY / file_name).stat().st_size / 1000:,.1f} kB"
    stem, _, suffix = file_name.rpartition(".")
    if suffix != "npz":
        return size
    return f"{size}; {sum(map(np.size, load_model_parameters(stem).values())):,} stored values"


def format_dependency(file_name, sha256, manifest):
    link = f"[`{file_name}`](#{file_name.rpartition('.')[0]})" if file_name in manifest else f"`{file_name}`"
    return link if manifest.get(file_name, {}).get("sha256") == sha256 else f"an earlier version of {link}"


def format_card(file_name, manifest):
    record, stem = manifest[file_name], file_name.rpartition(".")[0]
    purposes = [text for pattern, text in PURPOSES.items() if fnmatch.fnmatch(file_name, pattern)]
    if not purposes:
        raise ValueError(f"{file_name} matches no pattern of PURPOSES in {__file__}; describe the model there")
    # One run trains all U-Nets, and its record holds the specification of each.
    settings = dict(record["settings"] or {})
    if specifications := settings.pop("networks", None):
        settings["specification"] = f"`{specifications[stem.removeprefix('network_')]}`"
    validation = record["validation"]
    dependencies = (format_dependency(*item, manifest) for item in record["dependencies"].items())
    rows = {
        "size": describe_size(file_name),
        "validation": f"{validation['score']}: {format_value(validation['metric'])}" if validation else "not measured",
        "training data": format_fields(record["training_data"]),
        "trained on the results of": ", ".join(dependencies) or "no other model",
        "settings": format_fields(settings),
        "command": f"`{record['command']}`" if record["command"] else "none",
        "SHA-256": f"`{record['sha256']}`",
    }
    table = "\n".join(f"| {label} | {text} |" for label, text in rows.items())
    return f"\n## {stem}\n\n{purposes[0]}\n\n| file | `{file_name}` |\n|---|---|\n{table}\n"


def append_cards(app, docname, source):
    if docname == "models":
        manifest = json.loads(WEIGHTS_DIRECTORY.with_name("manifest.json").read_text("utf-8"))
        source[0] += "".join(format_card(file_name, manifest) for file_name in sorted(manifest))


def setup(app):
    app.connect("source-read", append_cards)
    return {"parallel_read_safe": True}
