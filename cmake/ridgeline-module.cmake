# ridgeline_add_module(NAME SOURCES...) builds a research module into <build>/research/NAME, or under
# RIDGELINE_MODULE_OUTPUT if that is set, with the module.json of the calling folder beside it.
function(ridgeline_add_module name)
  if(NOT RIDGELINE_MODULE_OUTPUT)
    set(RIDGELINE_MODULE_OUTPUT ${CMAKE_BINARY_DIR}/research)
  endif()
  add_library(ridgeline_${name} SHARED ${ARGN})
  target_link_libraries(ridgeline_${name} PUBLIC ridgeline::ridgeline)
  set_target_properties(ridgeline_${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${RIDGELINE_MODULE_OUTPUT}/${name})
  configure_file(module.json ${RIDGELINE_MODULE_OUTPUT}/${name}/module.json COPYONLY)
endfunction()
