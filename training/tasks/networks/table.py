"""The U-Nets to train, and the example streams that feed them."""

from collections.abc import Mapping
from typing import NamedTuple

from training.models.unet import Levels

# The relative frequency of each generator of examples. "photo" and "scene" are images at a full network's efforts,
# under the prior "photo" and under the others; "slice" is slices of volumes; "low_effort" is images with short
# chains and no Fourier shrinkage estimate. A further one, "refinement", starts from the installed networks' result.
GENERATOR_WEIGHTS = {"photo": 0.5, "scene": 0.22, "slice": 0.18, "low_effort": 0.22}
# A generator's luminance rows form the stream of its name, and its chrominance rows a second one.
STREAMS = tuple(name + suffix for name in (*GENERATOR_WEIGHTS, "refinement") for suffix in ("", "_chrominance"))


class NetworkSpec(NamedTuple):
    """Networks that agree on `streams` share a ring buffer and each batch."""

    levels: Levels
    streams: Mapping[str, float]  # The probability of keeping a row, by stream.
    teacher: str | None = None  # An earlier network with the same streams, from which this one is distilled.
    stream_loss_weights: Mapping[str, float] = {}  # 1 for the streams that it omits.
    quantile_loss_weight: float = 0.2  # Of the error scale.
    # The extra cost of ending worse than the start, which the logarithm of the error alone underrates.
    degradation_penalty: float = 1.5


_LARGEST_LEVELS = ((48, 1, 1), (64, 1, 1), (64, 1, 1), (80, 1, 0))
NETWORKS = {
    # It follows the shortest chain, so it has the largest time budget.
    "photo": NetworkSpec(_LARGEST_LEVELS, {"photo": 1}),
    "colour": NetworkSpec(((32, 0, 1), (32, 1, 1), (48, 1, 1), (64, 1, 0)), {"photo_chrominance": 1}),
    # Trained on slices too, it lost 0.14 dB on hard edges in grey images, and 0.25 dB in colour.
    "scene": NetworkSpec(((32, 1, 1), (48, 1, 1), (64, 1, 1), (80, 1, 0)), {"scene": 1, "scene_chrominance": 0.5}),
    # Real volumes are textured, so it starts from the weights of "photo".
    "volume": NetworkSpec(_LARGEST_LEVELS, {"slice": 1, "slice_chrominance": 0.5}),
    "quick": NetworkSpec(((16, 1, 1), (32, 1, 1), (48, 1, 0)), {"low_effort": 1, "low_effort_chrominance": 0.5}),
}
# It is trained after the others, on their results, and their error scales stand.
REFINEMENT_NETWORKS = {
    "refinement": NetworkSpec(
        ((32, 1, 1), (48, 1, 1), (64, 1, 1), (64, 1, 0)),
        {"refinement": 1, "refinement_chrominance": 0.5},
        quantile_loss_weight=0,
        degradation_penalty=0,
    )
}


def get_file_name(network: str) -> str:
    return f"network_{network}.npz"


def find_consumers(generator: str, networks: Mapping[str, NetworkSpec]) -> list[NetworkSpec]:
    """Return the networks that take rows from `generator`."""
    return [spec for spec in networks.values() if {generator, f"{generator}_chrominance"} & spec.streams.keys()]


def group_networks(networks: Mapping[str, NetworkSpec]) -> list[list[str]]:
    """Return the names of the networks that share a ring buffer."""
    groups: dict[object, list[str]] = {}
    for name, spec in networks.items():
        if unknown := spec.streams.keys() - STREAMS:
            raise ValueError(f"network {name!r} has the streams {sorted(unknown)}, which are not among {STREAMS}")
        for stream in spec.streams:
            find_guide(name, stream, networks)
        group = groups.setdefault(frozenset(spec.streams.items()), [])
        if spec.teacher not in (None, *group):
            raise ValueError(
                f"network {name!r} has teacher={spec.teacher!r}, which must be an earlier network with its streams"
            )
        group.append(name)
    return list(groups.values())


def find_guide(name: str, stream: str, networks: Mapping[str, NetworkSpec]) -> str:
    """Return the network whose restored luminance guides the rows of `stream`: `name`, if it learns that luminance."""
    luminance_stream = stream.removesuffix("_chrominance")
    for candidate in (name, *networks):
        if luminance_stream in networks[candidate].streams:
            return candidate
    raise ValueError(f"network {name!r} has the stream {stream!r}, but none of {list(networks)} restores its luminance")


NETWORK_FILES = tuple(map(get_file_name, NETWORKS))
