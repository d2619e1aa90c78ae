# Under Emscripten: the library as WebAssembly, packed into the page ridgeline.html.
# scripts/browser runs this.

# The system's include folder has another C library, so only these headers are taken from it.
set(borrowed ${PROJECT_BINARY_DIR}/borrowed)
file(MAKE_DIRECTORY ${borrowed})
foreach(header fmt/format.h nlohmann/json.hpp CLI/CLI.hpp protozero/varint.hpp xxhash.h curl/curl.h)
  string(REGEX REPLACE "/.*" "" name ${header})
  file(GLOB found /usr/local/include/${header} /usr/include/${header} /usr/include/*-linux-*/${header})
  if(NOT found)
    message(FATAL_ERROR "${header} is not installed; scripts/browser installs it")
  endif()
  list(GET found 0 path)
  string(REPLACE ${header} ${name} path ${path})
  file(CREATE_LINK ${path} ${borrowed}/${name} SYMBOLIC)
endforeach()
include_directories(SYSTEM ${borrowed})
include_directories(${PROJECT_BINARY_DIR}/include)
# Clang 20 rejects the format checks of fmt 9. The native build makes them.
add_compile_definitions(FMT_HEADER_ONLY=1 FMT_CONSTEVAL= RIDGELINE_VERSION="${PROJECT_VERSION}")
set(CMAKE_CXX_FLAGS_RELEASE "-Os -DNDEBUG -fwasm-exceptions")

# The linker keeps only what the page's commands reach. From an archive it would also leave out
# the families that register themselves.
list(FILTER library_sources EXCLUDE REGEX
     "/src/(core/mapped_file\\.cpp|(backends|measure|research|schedule)/)")
add_library(ridgeline OBJECT)
ridgeline_sources(ridgeline ${library_sources})
ridgeline_embed_data(ridgeline)

add_executable(ridgeline_browser)
ridgeline_sources(ridgeline_browser ${browser_sources} ${PROJECT_SOURCE_DIR}/src/cli/parser.cpp)
set_target_properties(ridgeline_browser PROPERTIES OUTPUT_NAME ridgeline)
target_link_libraries(ridgeline_browser PRIVATE ridgeline workerfs.js)
# Past -O1 the link runs Binaryen, of which conda-forge pairs too old a version with Emscripten 4.
target_link_options(ridgeline_browser PRIVATE -O1 -Wl,--strip-all
  --no-entry -sMODULARIZE -sEXPORT_NAME=startRidgeline -sENVIRONMENT=worker -sDYNAMIC_EXECUTION=0
  -sEXPORTED_FUNCTIONS=_ridgeline_ask -sEXPORTED_RUNTIME_METHODS=ccall,FS,WORKERFS
  -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=8MB)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_custom_target(page ALL VERBATIM DEPENDS ridgeline_browser
  COMMAND Python3::Interpreter ${PROJECT_SOURCE_DIR}/scripts/pack_browser.py ${PROJECT_BINARY_DIR}
          ${RIDGELINE_DAGRE})
