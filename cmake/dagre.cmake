# RIDGELINE_DAGRE is the script that lays out the graph in a page. As with the other dependencies,
# it is taken from the system if it is there, and otherwise downloaded at a pinned version.
find_file(RIDGELINE_DAGRE dagre.min.js
  PATHS /usr/local/share /usr/share PATH_SUFFIXES nodejs/dagre/dist NO_CMAKE_FIND_ROOT_PATH)
if(NOT RIDGELINE_DAGRE)
  set(RIDGELINE_DAGRE ${PROJECT_BINARY_DIR}/_deps/dagre.min.js)
  message(STATUS "dagre is not installed; fetching version 0.8.5")
  file(DOWNLOAD https://github.com/dagrejs/dagre/raw/v0.8.5/dist/dagre.min.js ${RIDGELINE_DAGRE}
       EXPECTED_HASH SHA256=62eb9787ccfdbdf4148d4d99d31dbf9ee4770eafee81e637d759b52aac22cd51)
endif()
