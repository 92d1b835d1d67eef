find_package(CLI11 CONFIG REQUIRED)

# The command uses only the public interface. All but its main is a library, for the tests.
file(GLOB command_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER command_sources EXCLUDE REGEX "/main\\.cpp$")
add_library(plait_commands STATIC ${command_sources})
target_link_libraries(plait_commands PUBLIC plait::plait)

add_executable(plait_cli main.cpp)
target_link_libraries(plait_cli PRIVATE plait_commands CLI11::CLI11)
set_target_properties(plait_cli PROPERTIES OUTPUT_NAME plait)
# Optimising the argument parser would only lengthen the build.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
