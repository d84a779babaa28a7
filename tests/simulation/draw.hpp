#pragma once

#include <optional>
#include <string_view>

#include "tests/simulation/random.hpp"
#include "tests/simulation/script.hpp"

namespace baton::simulation {

/// A seed's job and its mishaps. Each seed allows only some kinds, since a rare path often needs several
/// mishaps of one kind and none of another.
class Swarm {
 public:
  explicit Swarm(std::uint64_t seed);

  /// With no mishaps yet.
  const Script& job() const { return job_; }

  /// Called at every cue. After a bounded number of mishaps there are no more.
  std::optional<Mishap> draw(Site site, protocol::Peer peer, std::string_view what, int nth);

 private:
  void draw_shape();
  void draw_rollouts();
  void draw_hosts();
  void draw_faults(bool only_blows);
  protocol::Peer draw_victim(protocol::PeerRole role, protocol::Peer near);
  int draw_gap();

  Random random_;
  Script job_;
  std::vector<Kind> kinds_;
  std::vector<protocol::PeerRole> victims_;
  int mishaps_left_ = 0;
  int cues_until_next_ = 0;
};

}  // namespace baton::simulation
