#include "coordinator/core/waits.hpp"

#include <fmt/format.h>

#include <vector>

namespace baton::core {

using namespace protocol;

void Waits::begin(Peer peer, Wait wait, Instant now) {
  end(peer);
  const Instant deadline = now + wait.limit.duration;
  deadlines_.emplace(deadline, peer);
  waits_.emplace(peer, std::pair(deadline, std::move(wait)));
}

void Waits::end(Peer peer) {
  if (const auto ended = waits_.extract(peer)) {
    deadlines_.erase({ended.mapped().first, peer});
  }
}

const Wait* Waits::find(Peer peer) const {
  const auto found = waits_.find(peer);
  return found == waits_.end() ? nullptr : &found->second.second;
}

std::optional<Instant> Waits::next_deadline() const {
  return deadlines_.empty() ? std::nullopt : std::optional(deadlines_.begin()->first);
}

std::optional<std::string> Waits::overdue(Instant now) const {
  constexpr std::size_t kPeersShown = 8;
  std::vector<std::string> lines;
  std::size_t late = 0;
  for (auto entry = deadlines_.begin(); entry != deadlines_.end() && entry->first <= now; ++entry) {
    if (++late <= kPeersShown) {
      const Wait& wait = *find(entry->second);
      lines.push_back(fmt::format("waited {}s ({}) for {} {}", to_seconds(wait.limit.duration),
                                  wait.limit.key, name_of(entry->second), wait.purpose));
    }
  }
  if (late > kPeersShown) {
    lines.push_back(fmt::format("and for {} more", late - kPeersShown));
  }
  return late == 0 ? std::nullopt : std::optional(fmt::to_string(fmt::join(lines, "; ")));
}

}  // namespace baton::core
