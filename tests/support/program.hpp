#pragma once

#include <string>
#include <vector>

namespace ridgeline::test {

struct Outcome {
  int status = -1;  ///< -1 if a signal ended the program.
  std::string out;
  std::string err;
};

/// Runs a program of the build's bin folder, without a shell, and waits for it.
Outcome run_program(const std::string& name, std::vector<std::string> arguments = {});

}  // namespace ridgeline::test
