file(GLOB api_sources CONFIGURE_DEPENDS *.cpp)
add_library(plait SHARED ${api_sources})
add_library(plait::plait ALIAS plait)
target_compile_definitions(plait PRIVATE PLAIT_VERSION="${PROJECT_VERSION}")
target_include_directories(plait INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(plait PRIVATE plait_core)
# Only the C entry points are exported. The library stays loaded, since its threads outlive dlclose.
target_link_options(plait PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                                  LINKER:-z,nodelete)
set_target_properties(plait PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})

# GNU ld looks for a library's own dependencies, and a cross build of it ignores their run path.
target_link_options(plait INTERFACE "$<BUILD_INTERFACE:LINKER:-rpath-link,$<TARGET_FILE_DIR:DNNL::dnnl>>")
