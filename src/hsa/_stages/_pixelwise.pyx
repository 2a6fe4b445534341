# cython: language_level=3, wraparound=False, cdivision=True, initializedcheck=False
# cython: auto_pickle=False, binding=False
"""The arithmetic at each pixel around the network and in the residual tests.

Each kernel gets one row of every input and then of every output. This file is compiled once for each instruction set.
"""

from libc.string cimport memcpy

include "../_platform/rows.pxi"

cdef extern from "_platform/platform.h" nogil:
    float abs_float "hsa_abs"(float)
    double abs_double "hsa_abs"(double)
    float sqrt_float "hsa_sqrt"(float)
    double sqrt_double "hsa_sqrt"(double)

cdef enum:
    RESIDUALS
    GRADIENTS
    INPUT_CHANNELS
    CORRECTION
    MULTIPLY_ADD
    EXCEEDS
    SQUARE_Z_SCORES
    MEAN_SUPPORT
    PEAK_SUPPORT
    RESTORE_RESIDUAL

KERNELS = {
    "residuals": RESIDUALS, "gradients": GRADIENTS, "input_channels": INPUT_CHANNELS, "correction": CORRECTION,
    "multiply_add": MULTIPLY_ADD, "exceeds": EXCEEDS, "square_z_scores": SQUARE_Z_SCORES, "mean_support": MEAN_SUPPORT,
    "peak_support": PEAK_SUPPORT, "restore_residual": RESTORE_RESIDUAL,
}


cdef inline floating compute_abs(floating x) noexcept nogil:
    return abs_float(x) if floating is float else abs_double(x)


cdef inline floating clip(floating x, floating low, floating high) noexcept nogil:
    return min(max(x, low), high)


cdef inline void write_clipped(const floating* x, floating limit, floating* out, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        out[i] = clip(x[i], -limit, limit)


cdef inline void write_residuals(floating** rows, const Row* row) noexcept nogil:
    """Write the clipped residual in sigmas, and for further outputs the estimate and Fourier residual that it gives."""
    data, estimate, sigma, removed_noise, residual = rows[0], rows[1], rows[2], rows[3], rows[4]
    cdef floating limit = row.parameters[0]
    cdef Py_ssize_t length = row.length, i
    for i in range(length):
        residual[i] = clip((data[i] - estimate[i]) / sigma[i], -limit, limit)
    if row.operand_count > 5:
        clipped_estimate = rows[5]
        for i in range(length):
            clipped_estimate[i] = data[i] - sigma[i] * residual[i]
    if row.operand_count > 6:
        fourier_residual = rows[6]
        for i in range(length):
            fourier_residual[i] = residual[i] - removed_noise[i] / sigma[i]


cdef inline floating compress_range(floating x, floating sigma, floating inverse_limit) noexcept nogil:
    return x / (compute_abs(x) * inverse_limit + sigma)


cdef inline void write_gradients(
    const floating* image, const floating* sigma, floating* down, floating* across, const Row* row,
) noexcept nogil:
    """`image` is a row of a contiguous array."""
    cdef floating inverse_limit = 1 / row.parameters[0]
    cdef Py_ssize_t length = row.length, below = length * (row.index + 1 < row.count), i
    for i in range(length):
        down[i] = compress_range(image[i + below] - image[i], sigma[i], inverse_limit)
    for i in range(length - 1):
        across[i] = compress_range(image[i + 1] - image[i], sigma[i], inverse_limit)
    across[length - 1] = 0


cdef inline void write_input_channels(floating** rows, const Row* row) noexcept nogil:
    """Read the first six fields of `NetworkInputs`, and write six or seven channels. `mean` is a contiguous array."""
    mean, sigma, laplacian = rows[0], rows[1], rows[8]
    cdef floating inverse_limit = 1 / row.parameters[0]
    cdef Py_ssize_t length = row.length, step = length * (0 < row.index < row.count - 1), i
    write_gradients(<const floating*>mean, <const floating*>sigma, rows[6], rows[7], row)
    for i in range(length):
        laplacian[i] = (mean[i + step] - mean[i]) - (mean[i] - mean[i - step])
    for i in range(1, length - 1):
        laplacian[i] += (mean[i + 1] - mean[i]) - (mean[i] - mean[i - 1])
    for i in range(length):
        laplacian[i] = compress_range(laplacian[i], sigma[i] + sigma[i], inverse_limit)
    memcpy(rows[9], rows[2], length * sizeof(floating))
    write_clipped(<const floating*>rows[3], <floating>row.parameters[1], rows[10], length)
    memcpy(rows[11], rows[4], length * sizeof(floating))
    if row.operand_count > 12:
        write_clipped(<const floating*>rows[5], <floating>row.parameters[2], rows[12], length)


cdef inline void write_correction(floating** rows, const Row* row) noexcept nogil:
    """Combine the network's outputs into a correction in sigmas."""
    residual, fourier_residual, offset, residual_weight, fourier_weight = rows[0], rows[1], rows[2], rows[3], rows[4]
    out = rows[5]
    cdef floating limit = row.parameters[0], gain = row.parameters[1], overshoot = row.parameters[2], zero = 0, total
    cdef Py_ssize_t i
    for i in range(row.length):
        total = offset[i] + residual_weight[i] * residual[i]
        total += fourier_weight[i] * clip(fourier_residual[i], -limit, limit)
        out[i] = clip(gain * total, min(residual[i], zero) - overshoot, max(residual[i], zero) + overshoot)


cdef inline void add_products(floating** rows, const Row* row) noexcept nogil:
    base, first, second, out = rows[0], rows[1], rows[2], rows[3]
    cdef floating sign = row.parameters[0]
    cdef Py_ssize_t i
    for i in range(row.length):
        out[i] = base[i] + sign * first[i] * second[i]


cdef inline bint exceeds_limit(floating** rows, const Row* row) noexcept nogil:
    x, limit = rows[0], rows[1]
    cdef int result = 0
    cdef Py_ssize_t i
    for i in range(row.length):
        result |= compute_abs(x[i]) > limit[i]
    return result


cdef inline void square_z_scores(floating** rows, const Row* row) noexcept nogil:
    """Write the squared z-score of `mean`, after a clip."""
    mean, std, out = rows[0], rows[1], rows[2]
    cdef floating limit = row.parameters[0], z
    cdef Py_ssize_t i
    for i in range(row.length):
        z = min(compute_abs(mean[i] / std[i]), limit)
        out[i] = z * z


cdef inline bint weigh_z_scores(floating* z, const floating* mean, const floating* skew, const Row* row) noexcept nogil:
    """Replace `z` by its smoothstep between two limits, and return whether it exceeds the lower one."""
    cdef floating low = row.parameters[0], width = row.parameters[1] - row.parameters[0], tail = row.parameters[2]
    cdef floating zero = 0, one = 1, three = 3, rise
    cdef int result = 0
    cdef Py_ssize_t i
    for i in range(row.length):
        # Cornish and Fisher's shift of a quantile, on the side of the longer tail.
        rise = clip((z[i] - skew[i] * (tail if mean[i] > zero else zero) - low) / width, zero, one)
        result |= rise > zero
        z[i] = rise * rise * (three - (rise + rise))
    return result


cdef inline bint write_mean_support(floating** rows, const Row* row) noexcept nogil:
    """Replace the local mean square of the z-scores in `out`, which is nominally 1, by the weight of `mean`."""
    mean, skew, std, out = rows[0], rows[1], rows[2], rows[3]
    cdef floating one = 1, max_power = row.parameters[3], power
    cdef Py_ssize_t i
    for i in range(row.length):
        power = clip(out[i], one, max_power)
        out[i] = compute_abs(mean[i] / std[i]) / (sqrt_float(power) if floating is float else sqrt_double(power))
    return weigh_z_scores(out, <const floating*>mean, <const floating*>skew, row)


cdef inline bint write_peak_support(floating** rows, const Row* row) noexcept nogil:
    """Replace the prominence in `out`, which `factor` converts to a z-score, by its weight."""
    mean, skew, factor, out = rows[0], rows[1], rows[2], rows[3]
    cdef Py_ssize_t i
    for i in range(row.length):
        out[i] *= factor[i]
    return weigh_z_scores(out, <const floating*>mean, <const floating*>skew, row)


cdef inline void restore_residual(floating** rows, const Row* row) noexcept nogil:
    """Add what the tests removed from the residual. A pixel gets its estimate or its data without rounding error."""
    data, estimate, sigma, tested, components, out = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    cdef floating remainder, value, restored
    cdef Py_ssize_t i
    for i in range(row.length):
        value, remainder = data[i], tested[i] - components[i]
        restored = estimate[i] + ((value - estimate[i]) / sigma[i] - remainder) * sigma[i]
        out[i] = value if remainder == 0 else restored


cdef bint apply_kernel(int kernel, floating** rows, const Row* row) noexcept nogil:
    if kernel == RESIDUALS:
        write_residuals(rows, row)
    elif kernel == GRADIENTS:
        write_gradients(<const floating*>rows[0], <const floating*>rows[1], rows[2], rows[3], row)
    elif kernel == INPUT_CHANNELS:
        write_input_channels(rows, row)
    elif kernel == CORRECTION:
        write_correction(rows, row)
    elif kernel == MULTIPLY_ADD:
        add_products(rows, row)
    elif kernel == EXCEEDS:
        return exceeds_limit(rows, row)
    elif kernel == SQUARE_Z_SCORES:
        square_z_scores(rows, row)
    elif kernel == MEAN_SUPPORT:
        return write_mean_support(rows, row)
    elif kernel == PEAK_SUPPORT:
        return write_peak_support(rows, row)
    else:
        restore_residual(rows, row)
    return False
