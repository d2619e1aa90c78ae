include(${CMAKE_CURRENT_LIST_DIR}/ridgeline-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/ridgeline-module.cmake)
