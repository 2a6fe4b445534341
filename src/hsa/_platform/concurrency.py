"""Run independent jobs on Python threads, which overlap wherever NumPy and the compiled modules release the GIL."""

from collections.abc import Callable, Iterator, Sequence

from hsa._platform import runtime


def map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """Yield the results in order, so that their sum is independent of `threads`. Only a few are computed ahead."""
    worker_count = runtime.limit_threads(threads, len(items))
    if worker_count == 1:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor  # It brings in logging, which would slow `import hsa`.

    with ThreadPoolExecutor(worker_count, "hsa") as pool:
        yield from pool.map(runtime.unpin_thread()(function), items, buffersize=worker_count)
