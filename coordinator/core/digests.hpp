#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "coordinator/core/placement.hpp"

namespace baton::core {

/// The digests of the version being installed. Workers with the same rank in different engines must agree.
class Digests {
 public:
  explicit Digests(const Placement& placement) : placement_(placement) {}

  /// Why the worker's weights cannot be trusted; nothing once the digest is taken.
  std::optional<std::string> accept(int worker, std::uint64_t digest);

  /// Ends the version. True if every rank's weights are known to be those of the version before.
  bool commit();

 private:
  Placement placement_;
  /// By engine rank.
  std::map<int, int> first_workers_;
  std::map<int, std::uint64_t> installed_;
  std::map<int, std::uint64_t> committed_;
};

std::string different_weights(int trainer, int other_trainer);

}  // namespace baton::core
