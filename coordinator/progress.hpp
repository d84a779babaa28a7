#pragma once

#include <cstdio>
#include <string>

#include "coordinator/core/records.hpp"

namespace baton::coordinator {

/// One line that is redrawn on a terminal. Elsewhere it is a log, of at most about a line a second.
class Progress {
 public:
  explicit Progress(int steps);

  void show(const core::StepRecord& record);
  /// On a line of its own, which stays.
  void show(const core::EvalRecord& record);
  /// Leaves the line standing, so that other output starts on its own.
  void interrupt();

 private:
  int steps_;
  bool terminal_;
  bool line_open_ = false;
  /// By this process, which after a resume or a roll-back is not the number of the step.
  int steps_timed_ = 0;
  double elapsed_s_ = 0;
  double shown_at_s_ = 0;
};

}  // namespace baton::coordinator
