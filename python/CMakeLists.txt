find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule
             NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)

nanobind_add_module(plait_python STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
                    native/arrays.cpp native/module.cpp native/numpy_arrays.cpp native/runner.cpp)
target_include_directories(plait_python SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR}
                           ${Python_NumPy_INCLUDE_DIRS})
target_link_libraries(plait_python PRIVATE plait::plait)
set_target_properties(plait_python PROPERTIES OUTPUT_NAME _native
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/plait)

# With links to the sources and the back end's entry point, this folder serves as PYTHONPATH.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} plait/*.py plait/*.pyi)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/plait)
foreach(entry IN LISTS entries ITEMS plait/torch)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${CMAKE_CURRENT_BINARY_DIR}/${entry} SYMBOLIC)
endforeach()
set(metadata ${CMAKE_CURRENT_BINARY_DIR}/plait-${PROJECT_VERSION}.dist-info)
file(WRITE ${metadata}/METADATA "Metadata-Version: 2.1\nName: plait\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${metadata}/entry_points.txt "[torch_dynamo_backends]\nplait = plait.torch:backend\n")

# The wheel holds the library and its plug-ins beside the module.
set_target_properties(plait_python PROPERTIES INSTALL_RPATH "$ORIGIN")
if(SKBUILD)
  install(TARGETS plait_python plait ${plugins}
          LIBRARY DESTINATION plait COMPONENT python NAMELINK_SKIP)
endif()
