# Every folder of research/ is built and installed as a module, with no list of them anywhere.
include(cmake/ridgeline-module.cmake)
set(RIDGELINE_MODULE_OUTPUT ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/ridgeline/research)

file(GLOB manifests CONFIGURE_DEPENDS research/*/module.json)
foreach(manifest IN LISTS manifests)
  get_filename_component(folder ${manifest} DIRECTORY)
  get_filename_component(name ${folder} NAME)
  set(target ridgeline_${name})
  add_subdirectory(${folder} modules/${name})
  list(APPEND RIDGELINE_MODULES ${target})
  add_dependencies(ridgeline_cli ${target})
  ridgeline_warnings(${target})
  target_link_libraries(${target} PRIVATE ${RIDGELINE_FMT})
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/research>)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${RIDGELINE_UNITY} EXPORT_NAME ${name} INSTALL_RPATH ${RIDGELINE_ORIGIN}/../../..)

  set(destination ${RIDGELINE_LIBDIR}/ridgeline/research/${name})
  install(TARGETS ${target} EXPORT ridgeline LIBRARY DESTINATION ${destination}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ridgeline/research)
  install(FILES ${manifest} DESTINATION ${destination})
  if(NOT SKBUILD)
    install(DIRECTORY ${folder} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/ridgeline/research
            FILES_MATCHING PATTERN *.hpp)
  endif()
endforeach()
