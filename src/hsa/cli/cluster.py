"""Run the blocks of a Zarr store on local threads or on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from hsa._base.extras import import_optional
from hsa._base.progress import Progress
from hsa._platform.runtime import resolve_thread_count

_CONNECT_TIMEOUT_SECONDS = 5


@contextmanager
def connect_client(address: str | None) -> Iterator[Any]:
    """Yield a client of the scheduler at `address`, which Dask then uses, or None if `address` is None."""
    if address is None:
        yield None
        return
    distributed = import_optional("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=_CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise OSError(f"cannot reach the scheduler at {address}: {error}") from None
    with client:
        yield client


@contextmanager
def use_scheduler(client: Any, workers: int | None, progress: Progress) -> Iterator[None]:
    """Run Dask's computations on the cluster, or else on local threads, and report the tasks done."""
    dask = import_optional("dask", "cli")
    if client is not None:
        with dask.config.set(scheduler=_make_cluster_scheduler(client, progress)):
            yield
        return

    def report_progress(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        if progress is not None:
            finished_count = len(state["finished"])
            progress(
                finished_count / (finished_count + sum(len(state[name]) for name in ("ready", "waiting", "running")))
            )

    # Closing our own pool waits for the running blocks, so that none writes after the cleanup of a failure.
    with (
        ThreadPoolExecutor(resolve_thread_count(workers)) as pool,
        dask.config.set(pool=pool),
        import_optional("dask.callbacks", "cli").Callback(posttask=report_progress),
    ):
        yield


def _make_cluster_scheduler(client: Any, progress: Progress) -> Any:
    distributed = import_optional("distributed", "dask")

    def compute_graph(graph: Any, keys: Any, **options: Any) -> Any:
        nested_futures = client.get(graph, keys, sync=False, **options)
        futures = distributed.futures_of(nested_futures)
        try:
            for finished_count, future in enumerate(distributed.as_completed(futures), 1):
                future.result()
                if progress is not None:
                    progress(finished_count / len(futures))
            return client.gather(nested_futures)
        except (distributed.KilledWorker, CancelledError) as error:
            raise ConnectionError(f"the cluster failed: {error}") from None
        finally:
            client.cancel(futures)  # After an error, workers must stop writing.

    return compute_graph
