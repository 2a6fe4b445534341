"""`hsa restore`: validate each input, restore it, and write its results."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from hsa._base.progress import Progress, split_progress

from .. import files
from ..files import FileError, Format, Image, ImageFile
from ..files.conversion import is_same_format
from ..files.side_files import list_side_files
from ..files.workspace import prepare_checkpoint_directory
from . import cluster, compare, image_restoration
from .channel_groups import apply_spacing_flag, assign_axis_roles, read_input, split_channel_groups
from .jobs import compute_input_digest, compute_job_id, stat_data_files
from .messages import open_progress, print_error, print_message, process_files
from .outputs import OutputPaths
from .protection import is_same_file
from .resolved_inputs import ResolvedInputs, resolve_inputs
from .saturation import measure_saturation, resolve_saturation
from .side_inputs import read_maps


def run_command(flags: Namespace) -> int:
    outputs, maps = OutputPaths(flags), read_maps(flags)

    def restore_input(source: Path) -> None:
        files.detect_format(source)  # This raises for a missing input, before any directory is created for it.
        paths = outputs.prepare_paths(source)
        summary, notes = _restore_file(source, paths, flags, maps, client)
        outputs.record_written(source, paths)
        for note in (*notes, *_describe_side_files(source, paths["image"])):
            print_error(f"note: {note}", source)
        if not flags.quiet:
            print_message(f"{source} -> {', '.join(map(str, paths.values()))} ({summary})")

    with cluster.connect_client(flags.scheduler) as client:
        return process_files(flags.inputs, restore_input)


def _describe_side_files(source: Path, output: Path) -> list[str]:
    source_side_files = [] if is_same_file(source, output) else list_side_files(source)
    notes = {
        "its side files are neither read nor copied": source_side_files,
        f"the side files of {output.name} were there before, and may be out of date": list_side_files(output),
    }
    return [f"{text}: {', '.join(names)}" for text, names in notes.items() if names]


class _FilePlan:
    """A file's restoration tasks, and its conversion to each of `targets`: "image", and perhaps "uncertainty"."""

    def __init__(
        self, image_file: ImageFile, targets: dict[str, Format], flags: Namespace, maps: dict[str, Image]
    ) -> None:
        self.image_file, self.targets, self.flags = image_file, targets, flags
        self.can_scale = {
            kind: target.is_flat or is_same_format(image_file, target) for kind, target in targets.items()
        }
        self.tasks = [
            image_restoration.plan_task(image, split_channel_groups(image, flags, maps), flags, self.can_scale["image"])
            for image in image_file.images
        ]
        # A dry run without pixels raises now for a result that the format cannot hold.
        self.dry_run = self.convert_output(
            "image", [image_restoration.build_result_template(task, flags) for task in self.tasks]
        )
        if "uncertainty" in targets:
            self.uncertainty_templates = [
                image_restoration.build_std_template(image, flags, self.can_scale["uncertainty"])
                for image in image_file.images
            ]
            self.convert_output("uncertainty", self.uncertainty_templates)

    def check_replacement(self, is_in_place: bool) -> None:
        if (dropped_content := self.dry_run.dropped_content) and is_in_place:
            raise FileError(f"to replace it would destroy {', '.join(dropped_content)}: write to another name")

    def convert_output(self, kind: str, images: Iterable[Image]) -> ImageFile:
        """Return the image file with new `images`, converted to the format of the output `kind`."""
        output = replace(self.image_file, images=tuple(images), is_uncertainty=kind == "uncertainty")
        target = self.targets[kind]
        if not is_same_format(output, target):
            images = (
                apply_spacing_flag(assign_axis_roles(image, task.groups, target), task.groups, self.flags, target)
                for image, task in zip(output.images, self.tasks, strict=True)
            )
            output = replace(output, images=tuple(images))
        return files.convert_to_format(output, target)


def _restore_file(
    source: Path, paths: dict[str, Path], flags: Namespace, maps: dict[str, Image], client: Any
) -> tuple[str, tuple[str, ...]]:
    """Write all of `paths`. Return a summary of the restoration, and the notes for the user."""
    targets = {kind: files.get_output_format(path) for kind, path in paths.items() if kind != "compare"}
    is_blockwise = files.detect_format(source).is_store and all(target.is_store for target in targets.values())
    if client is not None and not is_blockwise:
        raise FileError("--scheduler works from Zarr to Zarr only")
    if "compare" in paths:
        compare.check_output(paths["compare"])

    def use_scheduler(progress: Progress) -> AbstractContextManager[None]:
        return cluster.use_scheduler(client, flags.workers, progress) if is_blockwise else nullcontext()

    job_id = compute_job_id(source, flags) if is_blockwise else None
    is_in_place = is_same_file(source, paths["image"])
    with files.stage_outputs(*paths.values(), force=flags.force, job_id=job_id) as staged:
        initial_status = stat_data_files(source) if is_in_place else None
        staging_paths, image_file = dict(zip(paths, staged, strict=True)), read_input(source, flags)
        plan = _FilePlan(
            image_file if is_blockwise else files.load_arrays(image_file, flags.max_pixels), targets, flags, maps
        )
        plan.check_replacement(is_in_place)
        digest = compute_input_digest(source, flags) if is_blockwise else None
        with use_scheduler(None):
            resolved = [_resolve_task_inputs(task, flags) for task in plan.tasks]
        if flags.verbose:
            _print_plans(source, resolved, image_restoration.list_estimates(flags.estimate, "uncertainty" in paths))

        with open_progress(source.name, flags.progress) as progress:
            steps = split_progress(progress, [image.data.size for image in image_file.images])
            compute_results = partial(
                image_restoration.restore_groups, estimate=flags.estimate, with_std="uncertainty" in paths
            )
            results = list(map(compute_results, resolved, steps, strict=True))
            with use_scheduler(None):
                plan, dtype_notes = _fit_peaks(plan, resolved, results, flags, maps)
            plan.check_replacement(is_in_place)
            restored = list(
                map(partial(image_restoration.build_restored_image, flags=flags), plan.tasks, results, strict=True)
            )
            outputs = {staging_paths["image"]: plan.convert_output("image", restored)}
            if "uncertainty" in paths:
                std_maps = map(
                    image_restoration.build_std_image, plan.tasks, results, plan.uncertainty_templates, strict=True
                )
                outputs[staging_paths["uncertainty"]] = plan.convert_output("uncertainty", std_maps)
            del results
            checkpoint_directories = {
                staging_paths[kind]: prepare_checkpoint_directory(staging_paths[kind], f"{kind} {digest}")
                for kind in targets
                if is_blockwise
            }
            with use_scheduler(progress):
                files.write_files(outputs, checkpoint_directories)
        if "compare" in paths:
            if is_blockwise and plan.can_scale["image"]:  # After a conversion, the displayed blocks are recomputed.
                restored = list(files.read(staging_paths["image"], flags.max_pixels, flags.array).images)
            orientation = image_file.metadata.get("orientation", 1)
            compare.draw_file(staging_paths["compare"], plan.tasks[0], restored[0], orientation)
        if is_in_place and stat_data_files(source) != initial_status:
            raise FileError("it was modified during the run, so replacing it would destroy that change")
    summary = "; ".join(map(str, resolved[0])) + f"; and {len(restored) - 1} more" * (len(restored) > 1)
    return summary, (*plan.dry_run.notes, *dtype_notes)


def _fit_peaks(
    plan: _FilePlan,
    resolved: list[list[ResolvedInputs]],
    results: list[list[image_restoration.Result]],
    flags: Namespace,
    maps: dict[str, Image],
) -> tuple[_FilePlan, tuple[str, ...]]:
    """Return a plan whose type holds the deconvolved `results`, and any note on it."""
    saturations = [
        (saturation, task.dtype.name)
        for task, task_inputs, task_results in zip(plan.tasks, resolved, results, strict=True)
        for inputs, result in zip(task_inputs, task_results, strict=True)
        if (saturation := measure_saturation(task, inputs, result))
    ]
    if not saturations:
        return plan, ()
    is_widened, note = resolve_saturation([s for s, _ in saturations], saturations[0][1], plan.targets["image"], flags)
    if is_widened:
        plan = _FilePlan(plan.image_file, plan.targets, Namespace(**vars(flags) | {"dtype": "float32"}), maps)
    return plan, (note,)


def _print_plans(source: Path, resolved: list[list[ResolvedInputs]], estimates: list[str]) -> None:
    for inputs, estimate in itertools.product(itertools.chain.from_iterable(resolved), estimates):
        print(f"hsa: {source}: {inputs.group}: {inputs.build_plan(estimate)!r}", file=sys.stderr)


def _resolve_task_inputs(task: image_restoration.Task, flags: Namespace) -> list[ResolvedInputs]:
    resolved = [resolve_inputs(group, task.image, flags) for group in task.groups if group.axes is not None]
    image_restoration.check_saturation(task, resolved)
    return resolved
