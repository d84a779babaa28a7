#pragma once

#include <map>
#include <set>
#include <vector>

#include "coordinator/job/job.hpp"

namespace baton::core {

/// Keeps schedule.max_staleness. A group that begins on version v is due by step v + 1 + max_staleness. It
/// may begin only if the steps until then have room for it, and a step is filled only if those after it have
/// room for all that it leaves. So no group expires. Groups go by their positions in the data's stream.
class Lineup {
 public:
  /// `step` is the first to be filled.
  Lineup(const job::Job& job, int step);

  /// The one that is being filled.
  int step() const { return step_; }

  /// The most groups that are of use from now on, begun or not.
  std::int64_t wanted() const;
  std::int64_t begun() const { return std::ssize(due_); }
  bool may_begin(protocol::Version served) const;
  /// Under max_staleness 0, a step waits for a group that earlier ones have often passed over.
  void begin(std::uint64_t position, protocol::Version served, int passes);
  void mark_ready(std::uint64_t position);
  void drop(std::uint64_t position);

  bool lacks_ready_groups() const { return std::ssize(ready_) < prompts_; }
  bool can_fill() const;
  /// Takes out the ready groups that are due first, and returns them in order.
  std::vector<std::uint64_t> fill();

 private:
  struct Counts {
    std::int64_t begun = 0;
    std::int64_t ready = 0;
  };

  std::int64_t prompts_;
  int max_staleness_;
  std::int64_t in_flight_;
  int last_step_;
  int step_;
  /// Of each group that has begun.
  std::map<std::uint64_t, int> due_;
  std::map<int, Counts> by_due_;
  std::set<std::pair<int, std::uint64_t>> ready_;
};

}  // namespace baton::core
