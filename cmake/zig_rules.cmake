# The commands for zig.cmake. Zig's linker rejects several flags of CMake's own.
set(CMAKE_C_CREATE_STATIC_LIBRARY "<CMAKE_AR> ar qc <TARGET> <OBJECTS>")
set(CMAKE_C_CREATE_SHARED_MODULE "<CMAKE_C_COMPILER> -shared -O3 -s -o <TARGET> <OBJECTS> <LINK_LIBRARIES>")
if(APPLE)
  string(APPEND CMAKE_C_CREATE_SHARED_MODULE " -undefined dynamic_lookup")
endif()
