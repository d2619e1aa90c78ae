# Installs the build, moves the installation, and uses it as a stranger would.
set(scratch ${BUILD}/package-test)
set(prefix ${scratch}/moved)
set(model ${SOURCE}/examples/llama-3.1-8b.json)

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output ERROR_VARIABLE output
                  RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${ARGN} failed:\n${output}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect text)
  if(NOT output MATCHES "${text}")
    message(FATAL_ERROR "expected ${text} in:\n${output}")
  endif()
endfunction()

file(REMOVE_RECURSE ${scratch})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${scratch}/installed)
file(RENAME ${scratch}/installed ${prefix})

run(${prefix}/bin/ridgeline analyze ${model} --format json)
expect(8030261248)

run(${CMAKE_COMMAND} -S ${SOURCE}/examples/consumer -B ${scratch}/consumer -G ${GENERATOR}
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${prefix})
run(${CMAKE_COMMAND} --build ${scratch}/consumer)
run(${scratch}/consumer/consumer ${model})
expect("8,030,261,248 parameters")

file(REMOVE_RECURSE ${scratch})
