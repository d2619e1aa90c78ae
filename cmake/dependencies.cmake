# Each dependency is taken from the system if it is there, and otherwise downloaded at a pinned
# version, so that `pip install` needs only a compiler. None is part of the installed interface.
include(FetchContent)
if(POLICY CMP0135)
  cmake_policy(SET CMP0135 NEW)
endif()

function(ridgeline_header_only target folder)
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${folder})
endfunction()

function(ridgeline_fetch target repository tag sha256)
  get_filename_component(name ${repository} NAME)
  string(TOLOWER ${name} name)
  message(STATUS "${name} is not installed; fetching ${tag}")
  # Only the headers are wanted. Naming a folder with no CMakeLists.txt skips the project's build.
  FetchContent_Declare(${name}
    URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
    URL_HASH SHA256=${sha256}
    SOURCE_SUBDIR headers-only)
  FetchContent_MakeAvailable(${name})
  ridgeline_header_only(${target} ${${name}_SOURCE_DIR}/include)
endfunction()

find_package(Threads REQUIRED)

find_package(fmt 8 QUIET)
if(NOT fmt_FOUND)
  ridgeline_fetch(fmt::fmt-header-only fmtlib/fmt 10.2.1
    1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811)
  target_compile_definitions(fmt::fmt-header-only INTERFACE FMT_HEADER_ONLY=1)
endif()
# The compiled library builds faster, but a wheel may not depend on the system's copy.
if(fmt_FOUND AND NOT SKBUILD)
  set(RIDGELINE_FMT fmt::fmt)
else()
  set(RIDGELINE_FMT fmt::fmt-header-only)
endif()

find_package(nlohmann_json 3.10 QUIET)
if(NOT nlohmann_json_FOUND)
  ridgeline_fetch(nlohmann_json::nlohmann_json nlohmann/json v3.11.3
    0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
endif()

find_package(CLI11 2.1 QUIET)
if(NOT CLI11_FOUND)
  ridgeline_fetch(CLI11::CLI11 CLIUtils/CLI11 v2.4.2
    f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
endif()

# protozero installs no CMake package.
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(PROTOZERO_INCLUDE_DIR)
  ridgeline_header_only(protozero::protozero ${PROTOZERO_INCLUDE_DIR})
else()
  ridgeline_fetch(protozero::protozero mapbox/protozero v1.7.1
    27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99)
endif()
