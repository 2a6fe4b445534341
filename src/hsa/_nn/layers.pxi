# One row or strip of one layer. _convolution.pyx declares the types, and divides the strips among the threads.


cdef inline void compute_dot_products(
    Py_ssize_t pair_count, Py_ssize_t block_count, Py_ssize_t pixel_count, const int16_t* source, const float* matrix,
    vector* sums,
) noexcept nogil:
    """Compute 16 outputs at each of up to TILES pixels. `pair_count` is a constant.

    source : (block_count, TILES, pair_count, 2), read.
    matrix : the scales of the 16 outputs, and then int16 weights as (block_count, pair_count, 16, 2), read.
    sums : (TILES, PIXEL_VECTORS), written.
    """
    cdef Py_ssize_t start, _block, i, k
    cdef integers total[ACCUMULATORS]
    cdef const integers* weight
    cdef const int32_t* x
    for start in range((pixel_count * PIXEL_VECTORS + ACCUMULATORS - 1) // ACCUMULATORS):
        for k in range(ACCUMULATORS):
            total[k] = INTEGER_ZEROS
        weight = <const integers*>(matrix + LANES)
        x = <const int32_t*>source + start * (ACCUMULATORS // PIXEL_VECTORS) * pair_count
        for _block in range(block_count):
            for i in range(pair_count):
                for k in range(ACCUMULATORS):
                    total[k] = add_pair_products(
                        total[k], weight[k % PIXEL_VECTORS], x[k // PIXEL_VECTORS * pair_count + i],
                    )
                weight += PIXEL_VECTORS
            x += TILES * pair_count
        for k in range(ACCUMULATORS):
            sums[start * ACCUMULATORS + k] = to_floats(total[k]) * (<const vector*>matrix)[k % PIXEL_VECTORS]


cdef inline void update_vector(int update, vector x, vector* target) noexcept nogil:
    if update == RECTIFY or update == GATE:
        x = vector_max(x, ZEROS)
    if update == GATE:
        x = vector_min(x, ONES) * target[0]
    target[0] = x + target[0] if update == ACCUMULATE else x


cdef inline void update_pixels(
    int update, const Layer* layer, const vector* sums, const vector* bias, float* target, Py_ssize_t pixel_count,
) noexcept nogil:
    """Update one group at `pixel_count` pixels of `target`. `update` is a constant."""
    cdef vector unfolded[PIXEL_VECTORS]
    cdef Py_ssize_t column_stride = layer.target_column_stride, p, k
    cdef Py_ssize_t plane_stride = layer.target_group_stride, row_stride = layer.target_row_stride // 2
    cdef vector* pixel
    for p in range(pixel_count):
        pixel = &unfolded[0] if update == UNFOLD else <vector*>target
        for k in range(PIXEL_VECTORS):
            update_vector(update, sums[p * PIXEL_VECTORS + k] + bias[k], pixel + k)
        for k in range(LANES // 2 if update == UNFOLD else 0):
            memcpy(target + k // 2 * plane_stride + k % 2 * row_stride, <float*>unfolded + 2 * k, 2 * sizeof(float))
        target += column_stride


cdef inline void convolve_directly(
    Py_ssize_t kernel_size, Py_ssize_t lanes, const Layer* layer, const float* source, const float* matrices,
    const float* bias, float* target,
) noexcept nogil:
    """Write one row of `target` for a 1x1 or 2x2 kernel, whose stride is its size.

    `kernel_size` and `lanes` are constants at the call site. `layer` gives the shapes and strides of the buffers.
    """
    cdef int16_t inputs[MAX_GROUPS * 4 * BLOCK_SIZE + LANES]
    cdef vector sums[BLOCK_VECTORS]
    cdef Py_ssize_t pixel_stride = kernel_size * lanes, block_count = layer.source_group_count * kernel_size
    cdef Py_ssize_t block, group, i, k, x, pixel_count
    cdef float input_scale = layer.input_scale
    cdef const vector* row
    cdef const vector* group_bias
    cdef float* pixels
    for k in range((layer.column_count + TILES - 1) // TILES):
        x = k * TILES
        pixel_count = min(<Py_ssize_t>TILES, layer.column_count - x)
        for block in range(block_count):
            row = <const vector*>(
                source + block // kernel_size * layer.source_group_stride
                + block % kernel_size * layer.source_row_stride + x * pixel_stride
            )
            # If a block is a single vector, the next block overwrites the second one.
            for i in range((TILES * pixel_stride // VECTOR_LENGTH + 1) // 2):
                store_int16(
                    inputs + block * TILES * pixel_stride + 2 * i * VECTOR_LENGTH, row[2 * i] * input_scale,
                    row[2 * i + 1] * input_scale,
                )
        for group in range(layer.target_group_count):
            compute_dot_products(
                pixel_stride // 2, block_count, pixel_count, inputs, matrices + group * layer.matrix_size, sums,
            )
            group_bias = <const vector*>(bias + group * LANES)
            pixels = target + group * layer.target_group_stride + x * layer.target_column_stride
            if kernel_size == 2 or layer.update == ASSIGN:
                update_pixels(ASSIGN, layer, sums, group_bias, pixels, pixel_count)
            elif layer.update == GATE:
                update_pixels(GATE, layer, sums, group_bias, pixels, pixel_count)
            elif layer.update == ACCUMULATE:
                update_pixels(ACCUMULATE, layer, sums, group_bias, pixels, pixel_count)
            elif layer.update == UNFOLD:
                update_pixels(UNFOLD, layer, sums, group_bias, pixels, pixel_count)
            else:
                update_pixels(RECTIFY, layer, sums, group_bias, pixels, pixel_count)


cdef inline void to_winograd(const vector* d, Py_ssize_t in_stride, vector* out, Py_ssize_t out_stride) noexcept nogil:
    """Write the 4 transformed inputs to `out`, from 4 vectors of `d`."""
    out[0], out[out_stride] = d[0] - d[2 * in_stride], d[in_stride] + d[2 * in_stride]
    out[2 * out_stride], out[3 * out_stride] = d[2 * in_stride] - d[in_stride], d[in_stride] - d[3 * in_stride]


cdef inline void from_winograd(
    const vector* m, Py_ssize_t in_stride, vector* out, Py_ssize_t out_stride,
) noexcept nogil:
    """Write the 2 outputs to `out`, from 4 products in `m`."""
    out[0], out[out_stride] = m[0] + m[in_stride] + m[2 * in_stride], m[in_stride] - m[2 * in_stride] - m[3 * in_stride]


cdef inline void transform_inputs(
    const float** rows, Py_ssize_t offset, float input_scale, int16_t* inputs,
) noexcept nogil:
    """Write the 16 transforms of TILES tiles, WINOGRAD_STRIDE apart, from one group at `offset` in each of 4 `rows`."""
    cdef vector columns[4][TILE_COLUMNS * PIXEL_VECTORS]  # transformed along the vertical axis
    cdef vector pixels[4]
    cdef vector transformed[2][4]
    cdef Py_ssize_t i, k, pair, index
    for i in range(TILE_COLUMNS * PIXEL_VECTORS):
        for k in range(4):
            pixels[k] = (<const vector*>(rows[k] + offset))[i] * input_scale
        to_winograd(pixels, 1, &columns[0][i], TILE_COLUMNS * PIXEL_VECTORS)
    for k in range(4):
        for pair in range(BLOCK_VECTORS // 2):
            for i in range(2):
                index = 2 * pair + i
                index += index // PIXEL_VECTORS * PIXEL_VECTORS  # tiles are two pixels apart
                to_winograd(&columns[k][index], PIXEL_VECTORS, transformed[i], 1)
            for i in range(4):
                store_int16(
                    inputs + (4 * k + i) * WINOGRAD_STRIDE + 2 * pair * VECTOR_LENGTH, transformed[0][i],
                    transformed[1][i],
                )


cdef inline void transform_outputs(
    int update, const vector* products, const vector* bias, float* target, Py_ssize_t row_stride, Py_ssize_t row_count,
    Py_ssize_t column_count,
) noexcept nogil:
    """Update one group of `target` from `products`, as (16, TILES, PIXEL_VECTORS). `update` is a constant."""
    cdef vector intermediate[8]
    cdef vector tile[4]
    cdef Py_ssize_t t, part, k
    for t in range((column_count + 1) // 2):
        for part in range(PIXEL_VECTORS):
            for k in range(4):
                from_winograd(
                    products + k * BLOCK_VECTORS + t * PIXEL_VECTORS + part, 4 * BLOCK_VECTORS, intermediate + k, 4,
                )
            for k in range(2):
                from_winograd(intermediate + 4 * k, 1, tile + 2 * k, 1)
            for k in range(4):
                if (k < 2 or row_count > 1) and (k % 2 == 0 or 2 * t + 1 < column_count):
                    update_vector(
                        update, tile[k] + bias[part],
                        <vector*>(target + k // 2 * row_stride + (2 * t + k % 2) * LANES) + part,
                    )


cdef void convolve_strip(
    const Layer* layer, const float* weights, const float** rows, float* target, Py_ssize_t row_count,
) noexcept nogil:
    """Apply a 3x3 kernel to tiles of 2x2 pixels, with Winograd's 16 products per tile instead of 36.

    rows : the first pixels of the 4 source rows. Values beyond their zero pixels are read, but have no effect.
    target : the first pixel of 2 rows, of which the first `row_count` are updated.
    """
    cdef int16_t inputs[16 * WINOGRAD_STRIDE]
    cdef vector products[16 * BLOCK_VECTORS]
    cdef const float* matrix
    cdef const vector* bias
    cdef float* pixels
    cdef Py_ssize_t run, x, column_count, group, k, i
    for run in range((layer.column_count + 2 * TILES - 1) // (2 * TILES)):
        x, matrix = run * 2 * TILES, weights + layer.weights + layer.target_group_count * LANES
        column_count = min(<Py_ssize_t>(2 * TILES), layer.column_count - x)
        for group in range(layer.source_group_count):
            transform_inputs(
                rows, group * layer.source_group_stride + (x - 1) * LANES, layer.input_scale,
                inputs + group * BLOCK_SIZE,
            )
        for group in range(layer.target_group_count):
            for k in range(16):
                for i in range(4):  # the next run's inputs, spread out so that their loads overlap the products
                    prefetch(rows[i] + group * layer.source_group_stride + (x + 2 * TILES + 1 + k) * LANES)
                compute_dot_products(
                    LANES // 2, layer.source_group_count, (column_count + 1) // 2, inputs + k * WINOGRAD_STRIDE, matrix,
                    products + k * BLOCK_VECTORS,
                )
                matrix += layer.matrix_size
            bias = <const vector*>(weights + layer.weights + group * LANES)
            pixels = target + group * layer.target_group_stride + x * LANES
            if layer.update == ACCUMULATE:
                transform_outputs(ACCUMULATE, products, bias, pixels, layer.target_row_stride, row_count, column_count)
            else:
                transform_outputs(ASSIGN, products, bias, pixels, layer.target_row_stride, row_count, column_count)


cdef inline void clear_borders(const Layer* layer, float* row) noexcept nogil:
    cdef Py_ssize_t group
    for group in range(layer.target_group_count):
        memset(row + group * layer.target_group_stride - LANES, 0, LANES * sizeof(float))
        memset(row + group * layer.target_group_stride + layer.column_count * LANES, 0, LANES * sizeof(float))


cdef void convolve_row(
    const Layer* layer, const float* weights, const float* frame, Py_ssize_t y, float* target,
) noexcept nogil:
    """Apply a 1x1 or 2x2 kernel to a tensor of `frame`. `target` is the first pixel of the result's row `y`."""
    cdef const float* source = frame + layer.source + y * layer.kernel_size * layer.source_row_stride
    cdef const float* bias = frame + layer.bias if layer.bias >= 0 else weights + layer.weights
    cdef const float* matrices = weights + layer.weights + layer.target_group_count * LANES
    if layer.kernel_size == 1:
        convolve_directly(1, LANES, layer, source, matrices, bias, target)
        return
    clear_borders(layer, target)
    if layer.lanes == 1:
        convolve_directly(2, 1, layer, source, matrices, bias, target)
    else:
        convolve_directly(2, LANES, layer, source, matrices, bias, target)
