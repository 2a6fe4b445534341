"""The result for any real array has its shape and units, and loses no precision."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.images import NOISY, SCENE, SIGMA, compute_rms

import hsa
from hsa._mcmc.planes import Layout
from hsa.priors import NAMES

BASE = np.rint(NOISY * 0.6 + 50)  # whole numbers that no integer type clips


@pytest.fixture(scope="module")
def baseline():
    return hsa.restore(NOISY, SIGMA)


def test_restoration_reduces_the_error(baseline):
    assert compute_rms(baseline - SCENE) < 0.3 * SIGMA


def test_the_border_is_restored(baseline):
    border = np.ones(SCENE.shape, bool)
    border[1:-1, 1:-1] = False
    assert compute_rms((baseline - SCENE)[border]) < 0.4 * SIGMA


@pytest.mark.parametrize(
    ("dtype", "factor"),
    [
        ("u1", 1),
        ("u2", 257),
        ("i4", -1000),
        ("f4", 1 / 255),
        ("f4", 1e-25),
        ("f4", 1e25),
        ("f8", 1e-250),
        ("f8", 1e250),
    ],
)
def test_the_result_is_invariant_to_the_scale_of_the_data(dtype, factor):
    sigma, truth = 0.6 * SIGMA, 0.6 * SCENE + 50
    expected = hsa.restore(BASE, sigma)
    result = hsa.restore((BASE * factor).astype(dtype), sigma * abs(factor)).astype(float) / factor
    # Rounding changes the chain's trajectory, so the results differ as those of two seeds do.
    assert compute_rms(result - expected) < 1.5 * compute_rms(hsa.restore(BASE, sigma, rng=1) - expected)
    assert compute_rms(result - truth) < 1.2 * compute_rms(expected - truth)


@pytest.mark.parametrize("factor", [2.0**-80, 2.0**80])
def test_scaling_by_a_power_of_two_is_bitwise_reproducible(baseline, factor):
    np.testing.assert_array_equal(hsa.restore(NOISY * factor, SIGMA * factor), baseline * factor)


def test_floats_are_not_clipped():
    result = hsa.restore(NOISY / 50 - 2, SIGMA / 50)
    assert compute_rms(result - (SCENE / 50 - 2)) < 0.3 * SIGMA / 50 and result.min() < -1 and result.max() > 2


@pytest.mark.parametrize("prior", ["auto", *NAMES])
@pytest.mark.parametrize("case", ["offset", "uint16", "hot pixel", "large step"])
def test_large_values_cost_no_precision(case, prior):
    offset, is_evaluated = np.zeros(SCENE.shape), np.ones(SCENE.shape, bool)
    if case == "hot pixel":
        offset[20, 20], is_evaluated[19:22, 19:22] = 3e12, False
    elif case == "large step":
        offset[:, 48:], is_evaluated[:, 47:49] = 1e9 * SIGMA, False
    else:
        offset += 1e10 if case == "offset" else 60000
    g = np.rint(NOISY + offset).astype("u2" if case == "uint16" else "f8")
    error = hsa.restore(g, SIGMA, prior=prior) - offset - SCENE
    assert compute_rms(error[is_evaluated]) < 1.25 * compute_rms(
        (hsa.restore(NOISY, SIGMA, prior=prior) - SCENE)[is_evaluated]
    )
    assert np.abs(error).max() < 6 * SIGMA


@pytest.mark.parametrize("sigma", [None, 0, 3])
@pytest.mark.parametrize("intensity", [0.0, 0.1, -7e9, np.uint8(0), np.uint8(100), np.uint8(255)], ids=repr)
def test_a_constant_stays_constant(intensity, sigma):
    g = np.full((40, 40), intensity)
    assert np.abs(hsa.restore(g, sigma) - g).max() <= 0.2 * (sigma or 0)


@pytest.mark.parametrize("intensity", [0, 1e-25, 5.0])
def test_missing_pixels_in_noise_free_constant_data_are_filled_with_the_constant(intensity):
    g = np.full((12, 12), float(intensity))
    g[4:7, 4:7] = np.nan
    np.testing.assert_allclose(hsa.restore(g, 0, fill=True), intensity, rtol=1e-9, atol=1e-60)


def test_a_sigma_far_above_the_contrast_keeps_the_result_in_the_data_range():
    result = hsa.restore(NOISY.astype("f4"), 1e9)
    assert NOISY.min() - 1 <= result.min() and result.max() <= NOISY.max() + 1


def test_the_largest_floats_stay_finite():
    max_float = np.finfo("f4").max
    g = (max_float * (0.99 + 0.01 * np.sign(NOISY - 128))).clip(-max_float, max_float).astype("f4")
    assert np.isfinite(hsa.restore(g, max_float / 100)).all()
    assert np.isfinite(hsa.Sampler(g, max_float / 100, prior="pairs").run([1, 1]).state).all()


def test_an_extreme_nodata_value_does_not_affect_other_pixels():
    g = NOISY.astype("f4")
    g[:, :8] = np.finfo("f4").min
    result = hsa.restore(g, SIGMA)
    np.testing.assert_array_equal(result[:, :8], g[:, :8])
    assert compute_rms((result - SCENE)[:, 9:]) < 0.3 * SIGMA


def test_the_result_is_bitwise_independent_of_memory_layout(baseline, tmp_path):
    np.save(tmp_path / "g.npy", NOISY)
    unaligned = np.zeros(NOISY.shape, [("pad", "u1"), ("value", "f8")])["value"]
    unaligned[...] = NOISY
    for g in (
        np.asfortranarray(NOISY),
        NOISY[::-1, ::-1].copy()[::-1, ::-1],
        NOISY.repeat(3, 1)[:, ::3],
        NOISY.astype(">f8"),
        np.frombuffer(NOISY.tobytes()).reshape(NOISY.shape),
        np.load(tmp_path / "g.npy", mmap_mode="r"),
        NOISY.tolist(),
        unaligned,
    ):
        result = hsa.restore(g, SIGMA)
        assert type(result) is np.ndarray and result.flags.writeable and result.dtype.isnative
        np.testing.assert_array_equal(result, baseline)
        np.testing.assert_array_equal(g, NOISY)


@pytest.mark.parametrize("sigma", [None, 2])
@pytest.mark.parametrize(
    "shape",
    [(1, 1), (1, 9), (9, 1), (2, 3), (0, 4), (0,), (1,), (50,), (1, 1, 3), (1, 7, 1), (5, 0, 3)],
    ids=str,
)
def test_degenerate_shapes(shape, sigma):
    g = np.random.default_rng(0).normal(10, 2, shape)
    result, posterior = hsa.restore(g, sigma), hsa.posterior(g, sigma, samples=2, effort=0.2)
    assert result.shape == posterior.mean.shape == posterior.std.shape == shape and posterior.samples.shape == (
        2,
        *shape,
    )
    assert np.all(np.abs(result - 10) < 8) and np.isfinite(posterior.std).all()


def test_a_row_a_column_and_a_signal_are_restored_alike():
    truth = np.repeat([20.0, 120, 60, 200], 100)
    g = truth + np.random.default_rng(0).normal(0, SIGMA, 400)
    result = hsa.restore(g, SIGMA, prior="hard_edges")
    assert compute_rms(result - truth) < 0.5 * SIGMA
    for shape in (1, -1), (-1, 1), (1, -1, 1):
        np.testing.assert_array_equal(hsa.restore(g.reshape(shape), SIGMA, prior="hard_edges").ravel(), result)


RESULT_TYPES = dict.fromkeys(["?", "u1", "i1", "u2", ">i2", "f2", "f4", ">f4"], "f4") | dict.fromkeys(
    ["u4", "i4", "i8", ">u8", "f8", "g"], "f8"
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.data())
def test_any_shape_type_and_strides(data):
    shape = data.draw(arrays.array_shapes(max_dims=4, max_side=7))
    dtype = data.draw(st.sampled_from(list(RESULT_TYPES)))
    order = data.draw(st.permutations(range(len(shape))))
    steps = [data.draw(st.sampled_from([1, -1, 2, -2])) for _ in shape]
    buffer = np.random.default_rng(0).integers(0, 100, [2 * shape[a] for a in order]).astype(dtype)
    g = buffer.transpose(np.argsort(order))[*(slice(None, None, s) for s in steps)][*map(slice, shape)]
    axes = data.draw(st.permutations(range(len(shape))))
    spatial = data.draw(st.integers(1, min(3, len(shape))))
    options = {
        "sigma": data.draw(st.sampled_from([0, 0.5, 10, 1 + g.astype(float) % 3, g.astype(float) % 2])),
        "axes": axes[:spatial],
        "channel_axis": data.draw(st.sampled_from([None, *axes[spatial:]])),
        "prior": data.draw(st.sampled_from(NAMES)),
        "estimate": data.draw(st.sampled_from(["mean", "map"])),
        "effort": 0.05,
    }
    original = buffer.copy()
    result = hsa.restore(g, **options)
    assert result.shape == shape and result.dtype == RESULT_TYPES[dtype] and np.isfinite(result).all()
    assert not np.shares_memory(result, buffer) and np.array_equal(buffer, original)
    np.testing.assert_array_equal(result, hsa.restore(np.array(g, g.dtype.newbyteorder("="), order="C"), **options))
    fixed = np.broadcast_to(np.equal(options["sigma"], 0), shape)
    np.testing.assert_array_equal(result[fixed], g[fixed])


def test_offsets_beyond_32_bits():
    layout = Layout((1, 70_000, 70_000), (2, 2), (1, 1))
    assert 70_000**2 / 4 < layout.band_edges[-1] < layout.sublattice_stride
    assert layout.locate_offsets(np.array([[1, 1]]))[0, 0] == 3 * layout.sublattice_stride > 2**31


def test_the_sweep_reaches_planes_beyond_32_bits():
    """The arena is moved to the far end of a huge allocation, of which only that end is ever touched."""
    near, far = (hsa.Sampler(NOISY, SIGMA, prior="pairs", generator=hsa.generators.Neighbour()) for _ in range(2))
    chain, shift = far._chain, 2**31 + 64
    try:
        arena = np.zeros(shift + len(chain.arena), chain.arena.dtype)
    except MemoryError:
        pytest.skip("this system will not reserve 8 GB of addresses")
    arena[shift:] = chain.arena
    chain.layout = type(chain.layout)(chain.layout.shape, chain.layout.periods, (1, 1))
    chain.layout.band_edges += shift
    chain.arena = arena
    far.run([1, 1])
    chain.arena = arena[shift:]
    np.testing.assert_array_equal(far.state, near.run([1, 1]).state)
