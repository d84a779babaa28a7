#include "coordinator/core/lineup.hpp"

#include <algorithm>
#include <limits>

namespace baton::core {
namespace {

constexpr int kMostPasses = 2;
constexpr int kNeverDue = std::numeric_limits<int>::max();

}  // namespace

Lineup::Lineup(const job::Job& job, int step)
    : prompts_(job.rollout.prompts),
      max_staleness_(job.schedule.max_staleness),
      in_flight_(job.groups_in_flight()),
      last_step_(job.schedule.steps),
      step_(step) {}

std::int64_t Lineup::wanted() const {
  const std::int64_t left = prompts_ * std::max(0, last_step_ - step_ + 1);
  // With staleness all that begins is trained, long or short. Without it a surplus is the whole point.
  return max_staleness_ == 0 && left > 0 ? in_flight_ : std::min(in_flight_, left);
}

bool Lineup::may_begin(protocol::Version served) const {
  const int steps = format_as(served) + 1 + max_staleness_ - step_ + 1;
  const std::int64_t room = max_staleness_ == 0 && steps > 0 ? in_flight_ : prompts_ * steps;
  return begun() < std::min(room, wanted());
}

void Lineup::begin(std::uint64_t position, protocol::Version served, int passes) {
  int due = format_as(served) + 1 + max_staleness_;
  if (max_staleness_ == 0) {
    const auto owed = by_due_.find(due);
    const bool has_room = owed == by_due_.end() || owed->second.begun < prompts_;
    due = passes >= kMostPasses && has_room ? due : kNeverDue;
  }
  due_[position] = due;
  ++by_due_[due].begun;
}

void Lineup::mark_ready(std::uint64_t position) {
  const int due = due_.at(position);
  ready_.emplace(due, position);
  ++by_due_.at(due).ready;
}

void Lineup::drop(std::uint64_t position) {
  const int due = due_.extract(position).mapped();
  Counts& counts = by_due_.at(due);
  counts.ready -= static_cast<std::int64_t>(ready_.erase({due, position}));
  if (--counts.begun == 0) {
    by_due_.erase(due);
  }
}

bool Lineup::can_fill() const {
  Counts so_far;
  for (const auto& [due, counts] : by_due_) {
    so_far.begun += counts.begun;
    so_far.ready += counts.ready;
    if (so_far.begun - std::min(so_far.ready, prompts_) > prompts_ * (due - step_)) {
      return false;
    }
  }
  return so_far.ready >= prompts_;
}

std::vector<std::uint64_t> Lineup::fill() {
  std::vector<std::uint64_t> positions;
  while (std::ssize(positions) < prompts_) {
    positions.push_back(ready_.begin()->second);
    drop(positions.back());
  }
  std::ranges::sort(positions);
  ++step_;
  return positions;
}

}  // namespace baton::core
