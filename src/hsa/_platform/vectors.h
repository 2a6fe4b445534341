/* The SIMD primitives of the kernels. Each gives the same values on every instruction set. */
#include <stdint.h>

#if defined(__AVX512F__)
#define HSA_VECTOR_LENGTH 16
#elif defined(__AVX2__)
#define HSA_VECTOR_LENGTH 8
#else
#define HSA_VECTOR_LENGTH 4
#endif
typedef float hsa_vector __attribute__((vector_size(4 * HSA_VECTOR_LENGTH), aligned(4)));
typedef int32_t hsa_integers __attribute__((vector_size(4 * HSA_VECTOR_LENGTH), aligned(4)));

#define hsa_to_floats(x) __builtin_convertvector(x, hsa_vector)

/* hsa_max(a, b), hsa_min(a, b): `b` where either is NaN.
   hsa_multiply_pairs(a, b): each lane of `a`, and the scalar `b`, hold two int16. Return each lane's dot product.
   hsa_store_int16(target, a, b): round `a` and then `b` to int16, with ties to even. It saturates, for |x| < 2^31. */
#if defined(__AVX512F__)
#include <immintrin.h>
#define hsa_max _mm512_max_ps
#define hsa_min _mm512_min_ps
#define hsa_multiply_pairs(a, b) ((hsa_integers)_mm512_madd_epi16((__m512i)(a), _mm512_set1_epi32(b)))
static inline void hsa_store_int16(int16_t *target, hsa_vector a, hsa_vector b) {
    _mm256_storeu_si256((__m256i *)target, _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(a)));
    _mm256_storeu_si256((__m256i *)target + 1, _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(b)));
}
#elif defined(__AVX2__)
#include <immintrin.h>
#define hsa_max _mm256_max_ps
#define hsa_min _mm256_min_ps
#define hsa_multiply_pairs(a, b) ((hsa_integers)_mm256_madd_epi16((__m256i)(a), _mm256_set1_epi32(b)))
static inline void hsa_store_int16(int16_t *target, hsa_vector a, hsa_vector b) {
    __m256i interleaved = _mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b));
    _mm256_storeu_si256((__m256i *)target, _mm256_permute4x64_epi64(interleaved, _MM_SHUFFLE(3, 1, 2, 0)));
}
#elif defined(__SSE2__)
#include <emmintrin.h>
#define hsa_max _mm_max_ps
#define hsa_min _mm_min_ps
#define hsa_multiply_pairs(a, b) ((hsa_integers)_mm_madd_epi16((__m128i)(a), _mm_set1_epi32(b)))
#define hsa_store_int16(target, a, b) \
    _mm_storeu_si128((__m128i *)(target), _mm_packs_epi32(_mm_cvtps_epi32(a), _mm_cvtps_epi32(b)))
#elif defined(__aarch64__)
#include <arm_neon.h>
static inline hsa_integers hsa_multiply_pairs(hsa_integers a, int32_t b) {
    int16x8_t x = (int16x8_t)a, y = (int16x8_t)vdupq_n_s32(b);
    return (hsa_integers)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}
static inline void hsa_store_int16(int16_t *target, hsa_vector a, hsa_vector b) {
    vst1q_s16(target, vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32((float32x4_t)a)), vcvtnq_s32_f32((float32x4_t)b)));
}
#else
static inline hsa_integers hsa_multiply_pairs(hsa_integers a, int32_t b) {
    return (a << 16 >> 16) * (int16_t)b + (a >> 16) * (b >> 16);
}
static inline void hsa_store_int16(int16_t *target, hsa_vector a, hsa_vector b) {
    for (int i = 0; i < 2 * HSA_VECTOR_LENGTH; i++) {
        float x = i < HSA_VECTOR_LENGTH ? a[i] : b[i - HSA_VECTOR_LENGTH];
        target[i] = x > INT16_MAX ? INT16_MAX : x > INT16_MIN ? __builtin_rintf(x) : INT16_MIN;
    }
}
#endif

#ifndef hsa_max
#define hsa_select(mask, a, b) ((hsa_vector)(((mask) & (hsa_integers)(a)) | (~(mask) & (hsa_integers)(b))))
static inline hsa_vector hsa_max(hsa_vector a, hsa_vector b) { return hsa_select(a > b, a, b); }
static inline hsa_vector hsa_min(hsa_vector a, hsa_vector b) { return hsa_select(a < b, a, b); }
#endif

static inline hsa_vector hsa_load_strided(const float *source, int64_t stride) {
    hsa_vector result = {0};
    for (int lane = 0; lane < HSA_VECTOR_LENGTH; lane++) result[lane] = source[lane * stride];
    return result;
}

static inline hsa_integers hsa_add_pair_products(hsa_integers total, hsa_integers a, int32_t b) {
    total += hsa_multiply_pairs(a, b);
#ifdef __x86_64__
    __asm__ volatile("" : "+v"(total)); /* Reassociating the sums would spill them from the 16 registers. */
#endif
    return total;
}
