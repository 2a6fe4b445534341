"""`hsa noise`: print the estimated noise of files."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import hsa
from hsa._likelihood import make_data_term

from .channel_groups import ChannelGroup, read_input, split_channel_groups
from .messages import print_message, process_files
from .resolved_inputs import compute_group_sigma
from .side_inputs import read_maps


def run_command(flags: Namespace) -> int:
    maps = read_maps(flags)

    def print_noise(path: Path) -> None:
        images = [image for image in read_input(path, flags).images if not image.reduced]
        for index, image in enumerate(images):
            name = f"{path}, image {index}" if len(images) > 1 else str(path)
            groups = [group for group in split_channel_groups(image, flags, maps) if group.axes is not None]
            for group in groups:
                print_message(name + f", {group.label}" * (len(groups) > 1) + f": {_describe_noise(group)}")

    return process_files(flags.inputs, print_noise)


def _describe_noise(group: ChannelGroup) -> str:
    """Estimate the noise, and return its median sigma and the model in the syntax of `--noise`."""
    noise = hsa.estimate_noise(group.data, **group.geometry)
    specified = noise.get_nondefault_parameters()
    if make_data_term(noise).clips_integers:  # `--noise` adds the limits of the type itself
        specified.pop("clip", None)
    # Sentinel values are compared with pixels for equality, so they are not rounded.
    parameters = (
        f"{name}={repr(value) if name in ('nodata', 'impulses') else _format_value(value)}"
        for name, value in specified.items()
    )
    return f"sigma {compute_group_sigma(group, noise):.4g}, {type(noise).__name__}({', '.join(parameters)})"


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value)
    return f"[{', '.join(map(_format_value, value))}]" if np.ndim(value) else f"{value:.6g}"
