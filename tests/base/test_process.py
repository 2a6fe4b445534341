"""Behaviour within a process: forks, interrupts, and limits on cores and memory."""

import math
import os
import subprocess
import sys
import textwrap
import threading

import pytest
import threadpoolctl

import hsa
from hsa._platform import runtime

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's process controls")
requires_openmp = pytest.mark.skipif(not runtime.baseline.HAS_OPENMP, reason="built without OpenMP")
PRINT_THREAD_COUNTS = "from hsa._platform.runtime import resolve_thread_count as count; print(count(None), count(5))"


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(runtime, "_count_cores", lambda: 64)
    monkeypatch.setattr(runtime, "read_cgroup_quota", lambda: math.inf)


def run_script(script, **environment):
    """Run in a new interpreter. The timeout only turns a hang into a failure."""
    preamble = "import numpy as np, hsa\ng = np.random.default_rng(0).normal(size=(256, 256))\n"
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    command = [sys.executable, "-c", preamble + textwrap.dedent(script)]
    process = subprocess.run(command, env=inherited | environment, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


@pytest.mark.parametrize("start_method", [pytest.param("fork", marks=requires_linux), "spawn"])
def test_threads_work_in_child_processes(start_method):
    script = f"""
        import functools, multiprocessing
        restore = functools.partial(hsa.restore, sigma=1, prior="hard_edges", effort=0.2, workers=2)
        first = restore(g)
        with multiprocessing.get_context({start_method!r}).Pool(2) as pool:
            results = pool.map_async(restore, [g] * 3).get(200)
        print(all(np.array_equal(first, result) for result in [*results, restore(g)]))
    """
    assert run_script(script) == ["True"]


def test_the_kernels_fit_in_a_small_stack():
    """A thread's default stack is 1 MB on Windows and 512 KB on macOS, where Python does not start it."""
    script = """
        import concurrent.futures, threading
        colour = np.stack([g[:48, :48], g[-48:, :48], g[:48, -48:]], axis=-1)
        calls = [(g[:96, :96], {"prior": "photo"}), (colour, {"prior": "photo"}), (colour, {"estimate": "map"})]
        expected = [hsa.restore(image, 1, workers=1, **options) for image, options in calls]
        threading.stack_size(512 * 1024)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            results = [pool.submit(hsa.restore, image, 1, workers=1, **options).result() for image, options in calls]
        print(all(map(np.array_equal, expected, results)))
    """
    assert run_script(script) == ["True"]


@pytest.mark.parametrize(
    "call",
    [
        "hsa.restore(g, 1, prior='photo', effort=1e4, workers=2)",
        "hsa.posterior(g, 1, prior='pairs', effort=1e4)",
        "sampler.run(np.ones(10**6))",
    ],
)
def test_ctrl_c_interrupts(call):
    """Each call would take most of an hour, and exceed the timeout."""
    script = f"""
        import signal, threading, time
        sampler = hsa.Sampler(g, 1, prior="photo")
        def interrupt_at(cpu_seconds):
            while time.process_time() < cpu_seconds:
                time.sleep(0.01)
            signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt_at, args=[time.process_time() + 0.3], daemon=True).start()
        try:
            {call}
        except KeyboardInterrupt:
            print("interrupted", np.isfinite(sampler.run([1]).energy))
    """
    assert run_script(script) == ["interrupted", "True"]


@requires_linux
@pytest.mark.memory
def test_running_out_of_memory_is_a_memory_error():
    script = """
        import resource
        big = np.tile(g.astype("f4"), (6, 6))
        hsa.restore(g, 1, prior="photo", effort=0.05, workers=1)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        for megabytes in (4, 20, 40, 70, 2000):
            resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, resource.RLIM_INFINITY))
            try:
                print(hsa.restore(big, 1, prior="photo", effort=0.05, workers=1).dtype)
            except MemoryError:
                print("MemoryError")
    """
    outcomes = run_script(script)
    assert outcomes[0] == "MemoryError" and outcomes[-1] == "float32" and len(outcomes) == 5


@requires_linux
@pytest.mark.memory
@pytest.mark.parametrize("megabytes", [0, 1, 2, 4, 10])
def test_a_first_call_without_address_space_is_a_memory_error(megabytes):
    script = f"""
        import resource
        big = np.tile(g.astype("f4"), (2, 2))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + {megabytes} * 2**20 + big.nbytes, resource.RLIM_INFINITY))
        try:
            hsa.restore(big, workers=1)
        except MemoryError:
            print("MemoryError")
    """
    assert run_script(script) == ["MemoryError"]


@requires_linux
@pytest.mark.memory
def test_too_little_memory_for_a_second_thread_does_not_crash():
    script = """
        import resource
        expected = hsa.restore(g, 1, prior="pairs", effort=0.05, workers=1)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 6 * 2**20, resource.RLIM_INFINITY))
        print(np.array_equal(hsa.restore(g, 1, prior="pairs", effort=0.05, workers=2), expected))
    """
    assert run_script(script) == ["True"]


def test_default_threads_honour_the_environment():
    assert run_script(PRINT_THREAD_COUNTS, OMP_NUM_THREADS="1") == ["1", "5"]


@requires_linux
def test_default_threads_honour_the_affinity():
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
    assert run_script(pin + PRINT_THREAD_COUNTS, OMP_NUM_THREADS="8") == ["1", "5"]


@requires_linux
@pytest.mark.memory
@pytest.mark.parametrize("arguments", ["1", "1, prior='pairs', estimate='map'", "noise=hsa.noise.Rician()"])
def test_too_little_memory_for_blas_buffers_does_not_crash(arguments):
    """OpenBLAS ends the process if it cannot have them, at its first use."""
    script = f"""
        import resource, numpy.fft
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 24 * 2**20, resource.RLIM_INFINITY))
        try:
            print(hsa.restore(abs(g[:64, :64]), {arguments}, workers=1).dtype)
        except MemoryError:
            print("MemoryError")
    """
    assert run_script(script) in (["float64"], ["MemoryError"])


@requires_linux
@requires_openmp
@pytest.mark.parametrize("binding", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "cores"}], ids=str)
def test_binding_threads_leaves_all_cores_in_use(binding):
    script = """
        import os
        from hsa._platform.runtime import resolve_thread_count
        from hsa._tiling import threads
        seen, restore_block = set(), threads.restore_block
        def watched(*arguments):
            result = restore_block(*arguments)
            seen.add(len(os.sched_getaffinity(0)))
            return result
        threads.restore_block = watched
        hsa.restore(np.tile(g, (3, 4)), 1, prior=hsa.priors.Well(1, 1), effort=0.01, workers=2)
        print(resolve_thread_count(None), *seen)
    """
    unbound = run_script("from hsa._platform.runtime import resolve_thread_count; print(resolve_thread_count(None))")
    assert run_script(script, **binding) == [*unbound, str(len(os.sched_getaffinity(0)))]


def test_without_openmp_blocks_still_run_on_all_cores(monkeypatch, many_cores):
    monkeypatch.setattr(runtime.baseline, "HAS_OPENMP", 0)
    monkeypatch.setattr(runtime.baseline, "get_thread_limit", lambda: 0)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert runtime.partition_threads(runtime.resolve_thread_count(None), jobs=100, max_concurrent_jobs=2) == (64, 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "3,1")
    assert runtime.resolve_thread_count(None) == 3


@requires_openmp
def test_the_limit_of_threadpoolctl_reaches_dask_tiles(monkeypatch, many_cores):
    da, tiles = pytest.importorskip("dask.array"), pytest.importorskip("hsa._tiling.dask")
    thread_counts = []
    monkeypatch.setattr(runtime.baseline, "get_thread_limit", lambda original=runtime.baseline.get_thread_limit: (
        original() if threading.current_thread() is threading.main_thread() else 64
    ))  # fmt: skip
    monkeypatch.setattr(
        tiles, "restore_region", lambda part, *rest: thread_counts.append(rest[1].options.threads) or part.g
    )
    with threadpoolctl.threadpool_limits(3, "openmp"):
        hsa.restore(da.zeros((8, 8)), 1, prior="pairs").compute(scheduler="threads")
    assert thread_counts == [3]


@pytest.mark.parametrize("call", [hsa.restore, hsa.posterior, hsa.choose_prior])
def test_an_excessive_effort_is_rejected(call):
    with pytest.raises(ValueError, match=r"effort.*at most"):
        call([1.0, 2, 3], 1, effort=1e308)


@requires_openmp
def test_default_threads_honour_threadpoolctl_and_a_quota(monkeypatch, many_cores):
    monkeypatch.setattr(runtime, "read_cgroup_quota", lambda: 2.5)
    for limit, expected in (1, 1), (2, 2), (16, 3):
        with threadpoolctl.threadpool_limits(limit, "openmp"):
            assert runtime.resolve_thread_count(None) == expected


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "200000 100000"}, 2),
        ("0::/a b", {"a b/cpu.max": "300000 100000"}, 3),
        (
            "4:cpu,cpuacct:/job",
            {"cpu/job/cpu.cfs_quota_us": "50000", "cpu/job/cpu.cfs_period_us": "100000"},
            0.5,
        ),
        ("4:cpu:/unmounted", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        (
            "5:memory:/other\n4:cpu:/",
            {"cpu/other/cpu.cfs_quota_us": "1", "cpu/other/cpu.cfs_period_us": "1"},
            math.inf,
        ),
        (None, {}, math.inf),
    ],
)
def test_cgroup_quota(membership, files, cores, tmp_path):
    for name, text in (files | ({"membership": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n", newline="\n")
    assert runtime.read_cgroup_quota(tmp_path, tmp_path / "membership") == cores


@pytest.mark.skipif(not runtime.baseline.HAS_OPENMP or bool(runtime.BOUND_CORES), reason="jobs then get one thread")
@pytest.mark.parametrize(
    ("threads", "jobs", "max_concurrent_jobs", "expected"),
    [(2, 32, 3, (2, 1)), (4, 32, 3, (2, 2)), (16, 33, 3, (3, 5)), (16, 128, 100, (16, 1)), (8, 8, 0, (1, 8))],
)
def test_threads_are_partitioned_for_the_shortest_time(threads, jobs, max_concurrent_jobs, expected):
    assert runtime.partition_threads(threads, jobs, max_concurrent_jobs) == expected
