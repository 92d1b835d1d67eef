add_library(plait_tbb MODULE tbb_plugin.cpp)
target_include_directories(plait_tbb PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(plait_tbb PRIVATE TBB::tbb)
add_dependencies(plait_core plait_tbb)
