# A project of its own, which Plait's build also includes.
cmake_minimum_required(VERSION 4.4)
project(plait_examples LANGUAGES C CXX)

find_package(Threads REQUIRED)
if(NOT TARGET plait::plait)
  find_package(plait REQUIRED)
endif()

foreach(source host_threadpool.c run_artifact.c two_runtimes.cpp ahead_of_time.cpp partitions.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_compile_features(${name} PRIVATE c_std_11 cxx_std_17)
  target_link_libraries(${name} PRIVATE plait::plait Threads::Threads)
endforeach()
