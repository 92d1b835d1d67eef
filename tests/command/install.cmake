# Installs the build, then builds and runs an example against the installed package alone.
set(folder ${BUILD}/install-test)
file(REMOVE_RECURSE ${folder})
function(run)
  execute_process(COMMAND ${ARGV} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${folder}/prefix)
run(${CMAKE_COMMAND} -S ${SOURCE}/examples -B ${folder}/build -G ${GENERATOR}
    -DCMAKE_PREFIX_PATH=${folder}/prefix -DCMAKE_C_COMPILER=${CC} -DCMAKE_CXX_COMPILER=${CXX})
run(${CMAKE_COMMAND} --build ${folder}/build --target host_threadpool)
run(${folder}/build/host_threadpool)
run(${folder}/prefix/bin/plait check ${SOURCE}/examples/mlp.json --runtime tbb)
file(REMOVE_RECURSE ${folder})
