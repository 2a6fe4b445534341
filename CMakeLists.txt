cmake_minimum_required(VERSION 3.26)
if(CMAKE_HOST_WIN32 AND NOT (DEFINED ENV{CC} OR DEFINED ENV{CMAKE_TOOLCHAIN_FILE} OR CMAKE_C_COMPILER))
  set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_LIST_DIR}/cmake/zig.cmake" CACHE FILEPATH "")
endif()
project(hsa LANGUAGES C)
# MSVC lacks the kernels' vector extensions and flags. GCC on Windows does not align the stack for AVX (its bug 54412).
if(MSVC OR (WIN32 AND NOT CMAKE_C_COMPILER_ID STREQUAL "Clang"))
  message(FATAL_ERROR "On Windows, hsa needs Clang with GCC-style flags, so it cannot be compiled by MSVC's cl, by "
                      "clang-cl or by GCC, and the compiler is ${CMAKE_C_COMPILER}. Unset the variable CC: the build "
                      "then uses the Clang that pip installs with the package ziglang.")
endif()

option(HSA_OPENMP "Use OpenMP threads where the compiler has them" ON)
option(HSA_SANITIZE "Build with AddressSanitizer, UndefinedBehaviorSanitizer and bounds checks" OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
if(WIN32)
  set(Python_SOSABI "")  # Stable-ABI modules have no tag there, but a cross-build would take that of its own Python.
endif()
include(cmake/python.cmake)
get_python_path(numpy_include numpy "numpy.get_include()")
if(HSA_OPENMP)
  include(cmake/openmp.cmake)
endif()

# Ask the compiler, as a cross-build's target may differ from what CMake calls the processor.
include(CheckCSourceCompiles)
check_c_source_compiles("#ifndef __x86_64__\n#error\n#endif\nint main(void) { return 0; }" HSA_X86_KERNELS)

set(source_directory "${CMAKE_CURRENT_SOURCE_DIR}/src/hsa")
file(GLOB passes CONFIGURE_DEPENDS "${source_directory}/_passes/*.pxi")
set(vectors "${source_directory}/_platform/vectors.pxi")

# No contraction and no fast maths: results must be bitwise equal on every instruction set.
add_compile_options(-O3 -ffp-contract=off -fno-trapping-math -fno-math-errno -fno-strict-aliasing)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-fno-loop-unroll-and-jam --param=max-completely-peeled-insns=2000)
endif()
if(HSA_SANITIZE)
  add_compile_options(-O1 -g -fsanitize=address,undefined -fno-sanitize-recover=undefined)
  add_link_options(-fsanitize=address,undefined)
  set(boundscheck True)
else()
  set(boundscheck False)
endif()

# Translates hsa/DIRECTORY/NAME.pyx to C. Further arguments are the files that it includes.
function(cythonize_source name directory)
  set(pyx_file "${source_directory}/${directory}/${name}.pyx")
  add_custom_command(
    OUTPUT ${name}.c
    COMMAND Python::Interpreter -m cython -3 -X boundscheck=${boundscheck} "${pyx_file}" -o ${name}.c
    DEPENDS "${pyx_file}" ${ARGN} VERBATIM)
  add_custom_target(cythonize${name} DEPENDS ${name}.c)
endfunction()

function(add_extension_module name source_name directory)
  python_add_library(${name} MODULE ${source_name}.c WITH_SOABI USE_SABI 3.14)
  add_dependencies(${name} cythonize${source_name})
  target_include_directories(${name} PRIVATE "${source_directory}" "${numpy_include}")
  if(HSA_OPENMP AND HSA_HAS_OPENMP)
    target_link_libraries(${name} PRIVATE OpenMP::OpenMP_C)
  endif()
  install(TARGETS ${name} DESTINATION hsa/${directory})
endfunction()

# One module for every processor. Further arguments are the files that its source includes.
function(add_portable_module name directory)
  cythonize_source(${name} ${directory} ${ARGN})
  add_extension_module(${name} ${name} ${directory})
endfunction()

# One module for each instruction set, named as _platform/runtime.py expects. Further arguments are definitions.
function(add_simd_modules source_name directory suffix)
  foreach(instruction_set IN LISTS instruction_sets)
    string(REPLACE _baseline "" name ${source_name}_${instruction_set}${suffix})
    add_extension_module(${name} ${source_name} "${directory}")
    target_compile_definitions(${name} PRIVATE PyInit_${source_name}=PyInit_${name} ${ARGN})
    target_compile_options(
      ${name} PRIVATE "-DCYTHON_INLINE=inline __attribute__((always_inline))" ${${instruction_set}_flags})
    if(HSA_X86_KERNELS)
      target_compile_definitions(${name} PRIVATE HSA_X86_KERNELS)
    endif()
  endforeach()
endfunction()

set(instruction_sets baseline)
if(HSA_X86_KERNELS)
  list(APPEND instruction_sets avx2 avx512)
  set(avx512_flags -mavx512f -mavx512dq -mavx512bw -mavx512vl -mprefer-vector-width=512)
  set(avx2_flags -mavx2)
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND NOT HSA_SANITIZE)
    # With 16 registers and no masks, GCC must not turn one choice into several blends, and must overlap iterations.
    list(APPEND avx2_flags
         -fno-thread-jumps -fno-tree-pre -fno-tree-sink -fschedule-insns -fsched-pressure -falign-loops=32
         -funroll-loops --param=max-average-unrolled-insns=300 --param=max-unrolled-insns=300)
  endif()
endif()

cythonize_source(_core "" ${passes})
add_simd_modules(_core "" "" HSA_REAL=float)
add_simd_modules(_core "" _double HSA_REAL=double)
set(avx2_flags -mavx2)  # The other kernels are faster without the tuning of the sweep.

cythonize_source(_convolution _nn "${source_directory}/_nn/layers.pxi" "${vectors}")
add_simd_modules(_convolution _nn "")

cythonize_source(_windows _stages "${vectors}")
add_simd_modules(_windows _stages "")

cythonize_source(_pixelwise _stages "${source_directory}/_platform/rows.pxi")
add_simd_modules(_pixelwise _stages "")

add_portable_module(_separable_filters _base)
add_portable_module(_agreement _data)
add_portable_module(_exact _likelihood "${source_directory}/_likelihood/exact.pxi")
add_portable_module(_packing _mcmc)
add_portable_module(_regions _solvers "${source_directory}/_likelihood/exact.pxi")
add_portable_module(_total_variation _solvers)
add_portable_module(_warp _stages/series)
add_portable_module(_patch_moments _estimation "${vectors}")
add_portable_module(_comparisons _estimation)

cythonize_source(_matrices _platform "${source_directory}/_platform/matrix_tile.pxi" "${vectors}")
add_simd_modules(_matrices _platform "")

cythonize_source(_patch_groups _stages "${source_directory}/_platform/matrix_tile.pxi" "${vectors}")
add_simd_modules(_patch_groups _stages "")
