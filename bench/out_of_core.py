"""Restore a volume that is 4 times larger than the memory of all workers together, from Zarr to Zarr.

python bench/out_of_core.py [--workers 2] [--memory 500] [--effort 1]

It needs free disk space of about 10 times that memory.
"""

import argparse
import math
import resource
import sys
import tempfile
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from report import OUTPUT_DIRECTORY, Table, run_benchmarks

import hsa

CHUNK_SIDE = 128
SIGMA = 20


def generate_truth_chunk(block_info):
    """One chunk of a lattice of sheared boxes."""
    z, y, x = np.ogrid[tuple(slice(*ends) for ends in block_info[None]["array-location"])]
    boxes = np.uint8((z + y // 3) // 37 % 7) + np.uint8(2 * ((y + x // 4) // 41) % 7) + np.uint8(3 * (x // 45) % 7)
    return np.float32(30) * (boxes % 7 + 1)


def get_peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def measure_out_of_core(workers, memory, effort):
    limit = workers * memory * 10**6
    chunk_count = 4 * limit / (4 * CHUNK_SIDE**3)
    side = math.ceil(chunk_count ** (1 / 3))
    chunks = ((CHUNK_SIDE,) * math.ceil(chunk_count / side**2), (CHUNK_SIDE,) * side, (CHUNK_SIDE,) * side)
    clean = da.map_blocks(generate_truth_chunk, chunks=chunks, meta=np.empty((0, 0, 0), np.float32), dtype=np.float32)
    noise = da.random.default_rng(0).standard_normal(clean.shape, chunks=chunks, dtype=np.float32)

    with (
        tempfile.TemporaryDirectory(dir=OUTPUT_DIRECTORY) as directory,
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=memory * 10**6,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=directory,
        ) as cluster,
        Client(cluster) as client,
    ):
        initial_workers = set(client.nthreads())
        (clean + SIGMA * noise).to_zarr(f"{directory}/noisy.zarr", compressors=None)
        start = time.perf_counter()
        restored = hsa.restore(da.from_zarr(f"{directory}/noisy.zarr"), effort=effort)
        restored.to_zarr(f"{directory}/restored.zarr", compressors=None)
        seconds = time.perf_counter() - start
        peak, restart_count = (
            max(client.run(get_peak_megabytes).values()),
            len(initial_workers - set(client.nthreads())),
        )
        error = float(((da.from_zarr(f"{directory}/restored.zarr") - clean) ** 2).mean(dtype=float))

    rows = {
        "float32 volume": f"{' x '.join(map(str, clean.shape))}, {clean.nbytes / 1e9:.1f} GB",
        "workers": f"{workers} of {memory} MB",
        "peak memory of a worker, MB": f"{peak:.0f}",
        "workers restarted": restart_count,
        "seconds": f"{seconds:.0f}",
        "gain, dB": f"{10 * math.log10(SIGMA**2 / error):.1f}",
    }
    return Table(["Zarr to Zarr", "value"], rows.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", type=int, default=500, help="each worker's limit, in MB")
    parser.add_argument("--effort", type=float, default=1.0)
    run_benchmarks(parser, {"out_of_core": measure_out_of_core})
