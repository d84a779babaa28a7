#include "weights/parallel.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>

namespace baton::weights {
namespace {

struct GroupSize {
  std::string_view name;
  int Parallel::* size;
};

constexpr std::array<GroupSize, kGroups.size()> kSizes{{{"tp", &Parallel::tp},
                                                        {"mlp_tp", &Parallel::mlp_tp},
                                                        {"o_proj_tp", &Parallel::o_proj_tp},
                                                        {"lm_head_tp", &Parallel::lm_head_tp},
                                                        {"embedding_tp", &Parallel::embedding_tp}}};

}  // namespace

std::string_view name_of(Group group) { return kSizes.at(static_cast<std::size_t>(group)).name; }

Parallel Parallel::parse(std::string_view json) {
  const boost::json::value sizes = boost::json::parse(json);
  Parallel parallel{.ranks = sizes.at("ranks").to_number<int>(),
                    .round_robin = sizes.at("expert_placement") == "round_robin"};
  if (parallel.ranks < 1) {
    throw CannotShard("ranks", fmt::format("an engine cannot have {} ranks", parallel.ranks));
  }
  const auto divisor = [&](std::string_view key) {
    const int size = sizes.at(key).to_number<int>();
    if (size < 1 || parallel.ranks % size != 0) {
      throw CannotShard(key, fmt::format("{} {} does not divide {} ranks", key, size, parallel.ranks));
    }
    return size;
  };
  parallel.ep = divisor("ep");
  for (const GroupSize& group : kSizes) {
    parallel.*group.size = divisor(group.name);
  }
  return parallel;
}

int Parallel::size_of(Group group) const { return this->*kSizes.at(static_cast<std::size_t>(group)).size; }

std::vector<std::uint64_t> Parallel::experts_of(int rank, std::uint64_t experts) const {
  const auto shares = static_cast<std::uint64_t>(ep);
  const auto share = static_cast<std::uint64_t>(rank % ep);
  const std::uint64_t larger_shares = experts % shares;
  std::vector<std::uint64_t> ids(experts / shares + (share < larger_shares ? 1 : 0));
  const std::uint64_t first =
      round_robin ? share : share * (experts / shares) + std::min(share, larger_shares);
  for (std::size_t slot = 0; slot < ids.size(); ++slot) {
    ids[slot] = first + slot * (round_robin ? shares : 1);
  }
  return ids;
}

}  // namespace baton::weights
