#include "coordinator/core/dealing.hpp"

#include <algorithm>
#include <numeric>
#include <set>

namespace baton::core {
namespace {

std::size_t tokens_in(const protocol::Group& group) {
  std::size_t tokens = 0;
  for (const protocol::Sample& sample : group.samples) {
    tokens += sample.prompt.size() + sample.response.size();
  }
  return tokens;
}

/// The largest group first, each to the rank that has the fewest tokens so far.
std::vector<int> ranks_by_tokens(const std::vector<protocol::Group>& groups, int ranks) {
  std::vector<std::size_t> sizes;
  std::ranges::transform(groups, std::back_inserter(sizes), tokens_in);
  std::vector<std::size_t> order(groups.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t group) { return sizes[group]; });
  std::set<std::pair<std::size_t, int>> loads;
  for (int rank = 0; rank < ranks; ++rank) {
    loads.emplace(0, rank);
  }
  std::vector<int> owners(groups.size());
  for (const std::size_t group : order) {
    const auto [tokens, rank] = loads.extract(loads.begin()).value();
    owners[group] = rank;
    loads.emplace(tokens + sizes[group], rank);
  }
  return owners;
}

}  // namespace

std::vector<std::vector<protocol::Group>> deal(const StepSamples& batch, int ranks, bool by_tokens) {
  std::vector<std::vector<protocol::Group>> shares(ranks);
  if (!by_tokens) {
    for (int rank = 0; rank < ranks; ++rank) {
      shares[rank] = batch.share(rank, ranks);
    }
    return shares;
  }
  std::vector<protocol::Group> groups = batch.share(0, 1);
  const std::vector<int> owners = ranks_by_tokens(groups, ranks);
  for (std::size_t group = 0; group < groups.size(); ++group) {
    shares[owners[group]].push_back(std::move(groups[group]));
  }
  return shares;
}

}  // namespace baton::core
