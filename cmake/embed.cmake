# Compiles data/*.json into a target. `#include "embedded/FILE/KEY.inc"` gives the JSON of one
# top-level key as a string literal or, for a list, one literal for each item, separated by commas.
# A command can then parse the one item that it needs.

# Appends to `literals` the value at a path in `document`.
function(ridgeline_append_literal document)
  string(JSON text GET "${document}" ${ARGN})
  string(REGEX REPLACE "\n *" "" text "${text}")
  if(literals)
    string(APPEND literals ",\n")
  endif()
  set(literals "${literals}R\"json(${text})json\"" PARENT_SCOPE)
endfunction()

function(ridgeline_embed_key name document key)
  set(literals "")
  string(JSON type TYPE "${document}" ${key})
  if(type STREQUAL ARRAY)
    string(JSON length LENGTH "${document}" ${key})
    math(EXPR last "${length} - 1")
    foreach(index RANGE ${last})
      ridgeline_append_literal("${document}" ${key} ${index})
    endforeach()
  else()
    ridgeline_append_literal("${document}" ${key})
  endif()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/embedded/${name}/${key}.inc
       CONTENT "@literals@\n" @ONLY)
endfunction()

# `#include "embedded/web/NAME.inc"` gives a file's text, after `notice`, as a string literal.
function(ridgeline_embed_text name file notice)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  string(REGEX REPLACE "//# sourceMappingURL=[^\n]*" "" text "${text}")
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/embedded/web/${name}.inc
       CONTENT "R\"web(@notice@@text@\n)web\"\n" @ONLY)
endfunction()

function(ridgeline_embed_data target)
  foreach(name page.css page.js graph_layout.js graph.js)
    ridgeline_embed_text(${name} ${PROJECT_SOURCE_DIR}/web/${name} "")
  endforeach()
  file(READ ${PROJECT_SOURCE_DIR}/web/dagre-notice.txt notice)
  ridgeline_embed_text(dagre.js ${RIDGELINE_DAGRE} "${notice}")

  file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/data/*.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})
  foreach(file IN LISTS files)
    get_filename_component(name ${file} NAME_WE)
    file(READ ${file} document)
    string(JSON length LENGTH "${document}")
    math(EXPR last "${length} - 1")
    foreach(index RANGE ${last})
      string(JSON key MEMBER "${document}" ${index})
      ridgeline_embed_key(${name} "${document}" ${key})
    endforeach()
  endforeach()
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/generated)

  # The families are a unit of their own, so that changing a row compiles next to nothing.
  set(folder ${PROJECT_SOURCE_DIR}/data/families)
  set(script ${PROJECT_SOURCE_DIR}/cmake/embed-families.cmake)
  set(output ${PROJECT_BINARY_DIR}/generated/families.cpp)
  file(GLOB families CONFIGURE_DEPENDS ${folder}/*.json)
  # Listing the files in the command makes it run again when one is removed.
  add_custom_command(OUTPUT ${output} DEPENDS ${families} ${script} VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DFILES=${families}" -DOUTPUT=${output} -P ${script})
  target_sources(${target} PRIVATE ${output})
endfunction()
