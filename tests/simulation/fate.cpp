#include "tests/simulation/fate.hpp"

#include <algorithm>

namespace baton::simulation {

Fate::Lot Fate::meet(Site site, protocol::Peer peer, std::string_view what) {
  std::uint64_t key = mix(mix(static_cast<int>(site), static_cast<int>(peer.role)), peer.index);
  for (const char letter : what) {
    key = key * 131 + letter;
  }
  const int nth = ++counts_[key];
  Lot lot{mix(mix(key, nth), script_.shape.timing)};
  if (swarm_) {
    lot.mishap = swarm_->draw(site, peer, what, nth);
  } else if (const auto due = std::ranges::find(due_, Cue{site, peer, std::string(what), nth}, &Mishap::cue);
             due != due_.end()) {
    lot.mishap = *due;
  }
  if (lot.mishap) {
    script_.mishaps.push_back(*lot.mishap);
  }
  return lot;
}

}  // namespace baton::simulation
