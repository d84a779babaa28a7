#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <tuple>
#include <vector>

#include "protocol/time.hpp"

namespace baton::simulation {

class Process;
using Job = std::function<void()>;

/// The simulated clock, and what is due on it. Jobs for one instant keep their order.
class Timeline {
 public:
  struct Entry {
    protocol::Instant due;
    std::uint64_t number;
    /// Who runs the job. Without one it runs whatever has died.
    Process* process;
    Job job;
  };

  protocol::Instant now() const { return now_; }
  bool empty() const { return entries_.empty(); }

  void add(protocol::Instant due, Process* process, Job job) {
    entries_.push_back({std::max(due, now_), ++added_, process, std::move(job)});
    std::ranges::push_heap(entries_, IsLater());
  }

  /// Moves the clock to the next entry.
  Entry take() {
    std::ranges::pop_heap(entries_, IsLater());
    Entry entry = std::move(entries_.back());
    entries_.pop_back();
    now_ = entry.due;
    return entry;
  }

 private:
  struct IsLater {
    bool operator()(const Entry& left, const Entry& right) const {
      return std::tie(left.due, left.number) > std::tie(right.due, right.number);
    }
  };

  protocol::Instant now_;
  std::uint64_t added_ = 0;
  std::vector<Entry> entries_;
};

}  // namespace baton::simulation
