"""Progress: a function of the fraction done, or None, which a job splits among its steps."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hsa._base.extras import import_optional

Progress = Callable[[float], None] | None
BAR_STEPS = 1000


def scale_progress(progress: Progress, start: float, fraction: float) -> Progress:
    """Return the progress callback of a step that begins at `start` and takes `fraction` of the work."""
    return None if progress is None else lambda completed: progress(start + fraction * completed)


def split_progress(progress: Progress, weights: Sequence[float]) -> list[Progress]:
    """Return the progress callback of each of several steps, whose work is in proportion to `weights`."""
    total, start, parts = sum(weights) or 1, 0.0, []
    for weight in weights:
        parts.append(scale_progress(progress, start / total, weight / total))
        start += weight
    return parts


@contextlib.contextmanager
def open_progress_bar(extra: str, label: str = "", **style: Any) -> Iterator[Callable[[float], None]]:
    """Open a bar on standard error. `extra` is the one to install if tqdm is missing, and `style` goes to tqdm."""
    import shutil  # slow to import

    layout = "{desc} " * bool(label) + "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    columns, rows = shutil.get_terminal_size()  # By default tqdm is hidden on a terminal that reports no size.
    tqdm = import_optional("tqdm", extra).tqdm
    with tqdm(total=BAR_STEPS, desc=label, bar_format=layout, ncols=columns - 1, nrows=rows, **style) as bar:
        yield lambda completed: bar.update(max(0, round(BAR_STEPS * completed) - bar.n))


@contextlib.contextmanager
def report_progress(progress: Any) -> Iterator[Progress]:
    """Yield the `progress` argument as a callable or None. Its last report is exactly 1."""
    if progress is None or progress is False:
        yield None
        return
    if progress is not True and not callable(progress):
        raise TypeError(f"progress must be True or a function of the fraction done, not {progress!r}")
    with open_progress_bar("progress") if progress is True else contextlib.nullcontext(progress) as report:
        yield lambda completed: report(completed) if completed < 1 else None
        report(1.0)
