/* Bilbro's practical algorithm as plain scalar C: the baseline for bench/kernel.py.
   It has step 2(b)'s missing term and, as in the paper, a fixed border. */
#include <math.h>
#include <stddef.h>

#include "numpy/random/bitgen.h"

double random_standard_normal(bitgen_t *); /* from NumPy's libnpyrandom */

static inline double evaluate_well(double difference, double d, double h) {
    double magnitude = fabs(difference);
    return magnitude < d ? -(1 - magnitude / d) * h : 0;
}

void anneal(double *f, const double *g, ptrdiff_t rows, ptrdiff_t columns, const double *temperatures,
            ptrdiff_t sweeps, double sigma, double s, double d, double h, bitgen_t *random) {
    const ptrdiff_t neighbour_offsets[8] = {-columns - 1, -columns, -columns + 1, -1, 1, columns - 1, columns, columns + 1};
    for (ptrdiff_t sweep = 0; sweep < sweeps; sweep++)
        for (ptrdiff_t y = 1; y < rows - 1; y++)
            for (ptrdiff_t i = y * columns + 1; i < (y + 1) * columns - 1; i++) {
                double c = g[i] + s * random_standard_normal(random);
                double squares = (c - g[i]) * (c - g[i]) - (f[i] - g[i]) * (f[i] - g[i]);
                double energy_increase = squares / (2 * sigma * sigma);
                for (int k = 0; k < 8; k++)
                    energy_increase += evaluate_well(c - f[i + neighbour_offsets[k]], d, h) - evaluate_well(f[i] - f[i + neighbour_offsets[k]], d, h);
                double excess = energy_increase / temperatures[sweep] - squares / (2 * s * s);
                if (random->next_double(random->state) < exp(-excess)) f[i] = c;
            }
}
