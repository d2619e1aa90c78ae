# Runs at installation. It installs the headers that the docs name and those that they include, so
# every other header can change without breaking a user's program.
set(pending
  backends/build backends/profile backends/run
  commands/commands
  core/error core/units
  graph/cost
  hardware/device hardware/platform
  hf/decoder hf/family hf/specs
  input/wrong_file
  model/analyze model/inspect model/model
  planner/estimate planner/plan planner/prices
  report/analysis report/comparison report/devices report/difference report/execution
  report/inspection report/plan
  report/schedule report/sizing
  research/module
  runtime/load
  serving/deployment serving/size)
list(TRANSFORM pending APPEND .hpp)

set(destination "${CMAKE_INSTALL_PREFIX}/")
cmake_path(APPEND destination "${RIDGELINE_HEADERS}")  # An absolute folder replaces the prefix.
set(installed)
while(pending)
  list(POP_BACK pending header)
  set(source "${CMAKE_CURRENT_LIST_DIR}/../src/${header}")
  get_filename_component(folder ${header} DIRECTORY)
  file(INSTALL "${source}" DESTINATION "${destination}/${folder}")
  list(APPEND installed ${header})
  file(STRINGS "${source}" included REGEX "^#include \"ridgeline/")
  list(TRANSFORM included REPLACE "^#include \"ridgeline/([^\"]+)\".*" "\\1")
  list(APPEND pending ${included})
  list(REMOVE_ITEM pending ${installed})
endwhile()
