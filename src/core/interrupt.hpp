#pragma once

#include "ridgeline/core/error.hpp"

namespace ridgeline {

struct Interrupted : Error {
  Interrupted() : Error("interrupted", "nothing was written; run the command again") {}
};

/// While one exists, Ctrl-C and SIGTERM make `check_interrupt` throw in place of ending the
/// process, so that children are stopped and partial files removed.
class InterruptScope {
 public:
  InterruptScope();
  ~InterruptScope();
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
};

void check_interrupt();

}  // namespace ridgeline
