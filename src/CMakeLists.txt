# Everything below the C API, as one static library that the shared library and the tests link.
set(core_folders base ir graph formats threading runtime compiler cache artifact
                 backends/reference backends/cpu)
list(TRANSFORM core_folders APPEND /*.cpp OUTPUT_VARIABLE core_patterns)
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS ${core_patterns})
list(FILTER core_sources EXCLUDE REGEX "/src/.*/plugin/")

add_library(plait_core STATIC ${core_sources})
target_include_directories(plait_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(plait_core SYSTEM PUBLIC ${XXHASH_INCLUDE_DIR})
target_link_libraries(plait_core PUBLIC DNNL::dnnl hwy::hwy nlohmann_json::nlohmann_json
                                        Threads::Threads ${CMAKE_DL_LIBS})
set(kernel_sources ${core_sources})
list(FILTER kernel_sources INCLUDE REGEX "/backends/cpu/")
if(PLAIT_SANITIZE MATCHES undefined)
  # The CPU's kernels read inputs at any address, which x86-64 and AArch64 both allow.
  set_property(SOURCE ${kernel_sources} PROPERTY COMPILE_OPTIONS -fno-sanitize=alignment)
  # Optimising these takes minutes once their unrolled loops are instrumented.
  list(FILTER kernel_sources INCLUDE REGEX "_(chains|lines)\\.cpp$")
  set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS -O0)
elseif(NOT PLAIT_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
  # Below -O3, GCC hardly vectorises a loop of unknown length.
  set_property(SOURCE ${kernel_sources} PROPERTY COMPILE_OPTIONS -O3)
  # Interleaving the polynomials of several vectors hides their latency.
  list(FILTER kernel_sources INCLUDE REGEX "(_chains|/score_ops)\\.cpp$")
  set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS
               "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
endif()

add_subdirectory(threading/plugin)
add_subdirectory(backends/cuda)
add_subdirectory(api)
add_subdirectory(cli)
if(TARGET plait_cuda)
  add_dependencies(plait plait_cuda)
endif()
