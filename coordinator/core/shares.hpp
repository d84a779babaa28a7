#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "coordinator/core/routes.hpp"

namespace baton::core {

/// The plain schedule's routing, which depends on positions alone. Rounding depends on a batch's other
/// samples, so a lost engine's share goes whole to another, where the same batch gives the same tokens.
class Shares {
 public:
  Shares() = default;
  Shares(const std::set<GroupKey>& groups, int shares) : shares_(shares) {
    for (std::size_t index = 0; const GroupKey group : groups) {
      shares_[index++ % shares].push_back(group);
    }
    for (int share = 0; share < shares; ++share) {
      unassigned_.insert(share);
    }
  }

  /// A share that nobody has, if there is one and the engine is free. It may be empty.
  const std::vector<GroupKey>* assign(int engine) {
    if (unassigned_.empty() || held_.contains(engine)) {
      return nullptr;
    }
    return &shares_[held_[engine] = unassigned_.extract(unassigned_.begin()).value()];
  }

  void finish(int engine) { held_.erase(engine); }

  void take_back(int engine) {
    if (const auto held = held_.extract(engine)) {
      unassigned_.insert(held.mapped());
    }
  }

 private:
  std::vector<std::vector<GroupKey>> shares_;
  std::set<int> unassigned_;
  /// By engine.
  std::map<int, int> held_;
};

}  // namespace baton::core
