#pragma once

#include <map>

#include "tests/simulation/process.hpp"

namespace baton::simulation {

/// The ranks of an engine or of the trainer, which meet at a rendezvous and then wait for each other in
/// collectives. After a timeout or a member's death, every collective fails.
class Group {
 public:
  /// Gets the sum of what the ranks brought, or nothing on failure.
  using Done = std::function<void(std::optional<std::uint64_t>)>;

  explicit Group(std::size_t size) : size_(size) {}

  void join(Process& rank, protocol::Duration limit, Done done);
  void all_reduce(Process& rank, std::uint64_t value, protocol::Duration limit, Done done);
  void mourn(const Process& dead);

  /// In the order of their ranks.
  template <class Role>
  std::vector<Role*> members() const {
    std::vector<Role*> ranks;
    ranks.reserve(members_.size());
    for (const auto& [peer, member] : members_) {
      ranks.push_back(static_cast<Role*>(member));
    }
    return ranks;
  }

 private:
  void end_round(std::optional<std::uint64_t> sum);

  std::size_t size_;
  std::map<protocol::Peer, Process*> members_;
  std::vector<std::pair<Process*, Done>> waiting_;
  std::uint64_t sum_ = 0;
  int round_ = 0;
  bool broken_ = false;
};

}  // namespace baton::simulation
