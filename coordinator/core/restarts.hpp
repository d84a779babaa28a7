#pragma once

#include <algorithm>

namespace baton::core {

/// How often one part of the job has been restarted of late. A long job may lose a process now and then, so
/// the count starts anew once the part has lasted a while.
class Restarts {
 public:
  static constexpr int kStepsToForget = 100;

  /// Counts a restart at this step, or returns false if `limit` have been made.
  [[nodiscard]] bool spend(int step, int limit) {
    count_ = step >= furthest_step_ + kStepsToForget ? 0 : count_;
    // Steps that are done again after a roll-back earn nothing.
    furthest_step_ = std::max(furthest_step_, step);
    if (count_ == limit) {
      return false;
    }
    ++count_;
    return true;
  }

  int count() const { return count_; }

 private:
  int count_ = 0;
  int furthest_step_ = 0;
};

}  // namespace baton::core
