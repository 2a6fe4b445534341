# A toolchain file for the Clang in the Python package `ziglang`, which has the C library's headers of every target.
# HSA_TARGET is "windows" (x86-64) or "macos" (arm64). It is the default on Windows, and cross-compiles from Linux.
set(HSA_TARGET windows CACHE STRING "The platform that Zig compiles for")
list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES HSA_TARGET Python_EXECUTABLE)
include("${CMAKE_CURRENT_LIST_DIR}/python.cmake")
get_python_path(zig_directory ziglang "ziglang.__path__[0]")
set(zig "${zig_directory}/zig${CMAKE_HOST_EXECUTABLE_SUFFIX}")
set(CMAKE_C_COMPILER "${zig}" cc)

# Without a target, Zig would use every instruction of the build machine's processor.
if(HSA_TARGET STREQUAL "windows")
  set(CMAKE_C_COMPILER_TARGET x86_64-windows-gnu)
  if(NOT CMAKE_HOST_WIN32)
    set(CMAKE_SYSTEM_NAME Windows)
    set(CMAKE_SYSTEM_PROCESSOR AMD64)
  endif()
  set(CMAKE_RC_COMPILER "${zig}")  # CMake requires one, but there are no resources to compile.
else()
  set(CMAKE_C_COMPILER_TARGET aarch64-macos.12.0)
  set(CMAKE_SYSTEM_NAME Darwin)
  set(CMAKE_SYSTEM_PROCESSOR arm64)
  set(CMAKE_INSTALL_NAME_TOOL true)
  set(CMAKE_SKIP_RPATH ON)
endif()
set(CMAKE_C_FLAGS_INIT -g0)

# Zig compiles its C runtime again for each kind of link and each working directory, so CMake's checks do not link.
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_AR "${zig}")
set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)
set(CMAKE_USER_MAKE_RULES_OVERRIDE_C "${CMAKE_CURRENT_LIST_DIR}/zig_rules.cmake")
