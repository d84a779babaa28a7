#include "coordinator/core/digests.hpp"

#include <fmt/core.h>

#include <utility>

namespace baton::core {

void Digests::expect(ByRank digests) {
  expected_ = std::move(digests);
  installed_.clear();
  first_workers_.clear();
}

bool Digests::is_expected(int worker, std::uint64_t digest) const {
  const auto found = expected_.find(placement_.engine_rank_on(worker));
  return found == expected_.end() || found->second == digest;
}

std::optional<std::string> Digests::accept(int worker, std::uint64_t digest) {
  const int rank = placement_.engine_rank_on(worker);
  const int first = first_workers_.try_emplace(rank, worker).first->second;
  if (installed_.try_emplace(rank, digest).first->second == digest) {
    return std::nullopt;
  }
  if (placement_.source_of(first) != placement_.source_of(worker)) {
    return different_weights(placement_.source_of(first), placement_.source_of(worker));
  }
  return fmt::format(
      "its weights differ from worker {}'s, though both have the same source. A trainer must not change "
      "its weights during publish",
      first);
}

bool Digests::commit() {
  const bool unchanged = !installed_.empty() && installed_ == committed_;
  committed_ = installed_;
  expect({});
  return unchanged;
}

bool Digests::is_committed(int worker, std::uint64_t digest) const {
  const auto found = committed_.find(placement_.engine_rank_on(worker));
  return found == committed_.end() || found->second == digest;
}

std::string different_weights(int trainer, int other_trainer) {
  return fmt::format(
      "trainer {} and trainer {} published different weights. Ranks must start equal and average their "
      "gradients",
      trainer, other_trainer);
}

}  // namespace baton::core
