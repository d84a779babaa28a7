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

  using ByRank = std::map<int, std::uint64_t>;

  /// Begins anew, with a version that was installed before and must be the same again.
  void expect(ByRank digests);
  bool is_expected(int worker, std::uint64_t digest) const;

  /// Why the worker's weights cannot be trusted; nothing once the digest is taken.
  std::optional<std::string> accept(int worker, std::uint64_t digest);

  /// Ends the version. True if every rank's weights are known to be those of the version before.
  bool commit();
  /// Whether a newcomer holds the version that was last committed, as far as is known.
  bool is_committed(int worker, std::uint64_t digest) const;
  const ByRank& committed() const { return committed_; }

 private:
  Placement placement_;
  /// By engine rank.
  std::map<int, int> first_workers_;
  ByRank expected_;
  ByRank installed_;
  ByRank committed_;
};

std::string different_weights(int trainer, int other_trainer);

}  // namespace baton::core
