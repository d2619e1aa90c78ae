# How everything is compiled.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(RIDGELINE_CCACHE ccache)
if(RIDGELINE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${RIDGELINE_CCACHE})
endif()

if(RIDGELINE_SANITIZE)
  add_compile_options(-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
endif()
if(RIDGELINE_FUZZ)
  if(NOT CMAKE_CXX_COMPILER_ID MATCHES Clang)
    message(FATAL_ERROR "RIDGELINE_FUZZ needs clang; configure with `cmake --preset fuzz`")
  endif()
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

function(ridgeline_warnings target)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                         $<$<BOOL:${RIDGELINE_WERROR}>:-Werror>)
endfunction()

# Adds sources to one of our own targets. Those of one folder are compiled as one unit, so that a
# heavy header is parsed once per folder, and a new file does not disturb the other units.
function(ridgeline_sources target)
  target_sources(${target} PRIVATE ${ARGN})
  ridgeline_warnings(${target})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${RIDGELINE_UNITY} UNITY_BUILD_MODE GROUP)
  foreach(source IN LISTS ARGN)
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${source})
    get_filename_component(folder ${path} DIRECTORY)
    string(MAKE_C_IDENTIFIER ${folder} group)
    # The slowest folders are compiled in parts, which keeps a rebuild short.
    if(path MATCHES "^src/serving/(fit|client_runs|columns|least_squares|measurements|reruns)")
      string(APPEND group _fit)
    elseif(path MATCHES "^src/serving/(kubernetes|launch|benchmark_command|advice|checkpoint)")
      string(APPEND group _words)
    elseif(path MATCHES "^src/(planner/[a-n]|serving/[a-o])")
      string(APPEND group _first)
    endif()
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
    # No time is spent in these folders, and optimising them less shortens the first build,
    # or the download of the browser page.
    if(group MATCHES "^src_(backends|measure|cli|commands|report|research|hub|hf_.*|serving_(fit|words))$")
      set_source_files_properties(
        ${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_${group}_cxx.cxx
        PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:$<IF:$<BOOL:${EMSCRIPTEN}>,-Oz,-O1>>)
    endif()
  endforeach()
endfunction()
