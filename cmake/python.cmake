# The extension module ridgeline._core.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS python/bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS)
ridgeline_sources(_core ${bindings})
target_link_libraries(_core PRIVATE ridgeline)
# A RUNPATH would hide the interpreter's own search path. Under conda that loads the system's
# libstdc++, which is too old for a PyTorch that is imported later.
if(NOT APPLE)
  target_link_options(_core PRIVATE LINKER:--disable-new-dtags)
endif()

if(SKBUILD)
  set_target_properties(_core PROPERTIES INSTALL_RPATH ${RIDGELINE_ORIGIN}/lib)
  install(TARGETS _core LIBRARY DESTINATION ridgeline)
endif()
