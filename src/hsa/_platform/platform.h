/* What Cython cannot express: the float and vector types of a build, builds without OpenMP, atomics and cpuid. */
#include <stdint.h>
#include <string.h>

enum { HSA_LANES = 16 }; /* floats in the widest vector; equals LANES in memory.py */

#ifdef HSA_REAL /* defined for the sweep, which is built for float and for double */
typedef HSA_REAL hsa_real;
typedef hsa_real *__restrict hsa_output;
#endif

#ifdef _OPENMP
#include <omp.h>
#define hsa_get_team_size() omp_get_num_threads()
#define hsa_get_thread_limit() omp_get_max_threads()
/* libgomp hangs in a forked child if the parent holds a pool of threads. */
#define hsa_release_threads() ((void)omp_pause_resource_all(omp_pause_soft))
#define hsa_count_places() (omp_get_proc_bind() == omp_proc_bind_false ? 0 : omp_get_num_places())
#define hsa_count_place_cores omp_get_place_num_procs
#define hsa_get_place_cores omp_get_place_proc_ids
#define HSA_OPENMP 1
#else
#define hsa_get_team_size() 1
#define hsa_get_thread_limit() 0
#define hsa_count_places() 0
#define hsa_count_place_cores(place) 0
#define hsa_get_place_cores(place, cores) ((void)0)
#define hsa_release_threads() ((void)0)
#define HSA_OPENMP 0
#endif

#ifdef HSA_X86_KERNELS /* defined only by a build that includes the AVX modules */
#include <cpuid.h>
/* Whether the processor has all `features` of CPUID leaf 7, and the operating system saves all `register_states`.
   __builtin_cpu_supports depends on the compiler's runtime library, and returns 0 with Zig's on Windows. */
static inline int hsa_has_features(uint32_t features, uint32_t register_states) {
    uint32_t eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE) || !(ecx & bit_AVX)) return 0;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    if ((eax & register_states) != register_states) return 0;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & features) == features;
}
enum { HSA_YMM_STATES = 0x06, HSA_ZMM_STATES = 0xe6 }; /* bits of XCR0 */
#define hsa_has_avx2() hsa_has_features(bit_AVX2, HSA_YMM_STATES)
#define hsa_has_avx512() hsa_has_features(bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL, HSA_ZMM_STATES)
#else
#define hsa_has_avx2() 0
#define hsa_has_avx512() 0
#endif

#ifdef _WIN32
__declspec(dllimport) int __stdcall SwitchToThread(void); /* <windows.h> would define macros such as min and max. */
#define hsa_yield_thread SwitchToThread
#else
#include <sched.h>
#define hsa_yield_thread sched_yield
#endif

/* OpenMP's own barrier spins for milliseconds, which starves other processes on the same cores. This one yields. */
static inline void hsa_wait_at_barrier(int64_t *arrivals, int64_t expected) {
    __atomic_add_fetch(arrivals, 1, __ATOMIC_ACQ_REL);
    for (int64_t spins = 0; __atomic_load_n(arrivals, __ATOMIC_ACQUIRE) < expected; spins++)
        if (spins > 2000) hsa_yield_thread();
}

static inline int32_t hsa_to_bits(float x) { int32_t i; memcpy(&i, &x, 4); return i; }
static inline float hsa_from_bits(int32_t i) { float x; memcpy(&x, &i, 4); return x; }
#define hsa_abs(x) _Generic((x), float: __builtin_fabsf, default: __builtin_fabs)(x)
#define hsa_sqrt(x) _Generic((x), float: __builtin_sqrtf, default: __builtin_sqrt)(x)
