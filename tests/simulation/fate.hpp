#pragma once

#include <unordered_map>

#include "tests/simulation/draw.hpp"

namespace baton::simulation {

/// Counts the cues, and says what happens at each: what a seed draws, or what a script has.
class Fate {
 public:
  struct Lot {
    /// Random bits that depend only on the cue and the job's `timing`.
    std::uint64_t bits;
    std::optional<Mishap> mishap;
  };

  explicit Fate(std::uint64_t seed) : swarm_(seed), script_(swarm_->job()) {}
  explicit Fate(Script script) : script_(std::move(script)), due_(std::exchange(script_.mishaps, {})) {}

  Lot meet(Site site, protocol::Peer peer, std::string_view what);

  /// With the mishaps that have happened so far.
  const Script& script() const { return script_; }

 private:
  std::optional<Swarm> swarm_;
  Script script_;
  std::vector<Mishap> due_;
  std::unordered_map<std::uint64_t, int> counts_;
};

}  // namespace baton::simulation
