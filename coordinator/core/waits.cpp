#include "coordinator/core/waits.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace baton::core {

using namespace protocol;

void Waits::begin(Peer peer, Wait wait, Instant now) {
  end(peer);
  wait.since = now;
  deadlines_.emplace(wait.deadline(), peer);
  waits_.emplace(peer, std::move(wait));
}

void Waits::renew(Peer peer, Phase phase, std::string purpose, Instant now) {
  Wait wait = waits_.at(peer);
  wait.phase = phase;
  wait.purpose = std::move(purpose);
  begin(peer, std::move(wait), now);
}

void Waits::end(Peer peer) {
  if (const auto ended = waits_.extract(peer)) {
    deadlines_.erase({ended.mapped().deadline(), peer});
  }
}

void Waits::end_all_but(PeerRole role) {
  std::erase_if(waits_, [&](const auto& entry) { return entry.first.role != role; });
  std::erase_if(deadlines_, [&](const auto& entry) { return entry.second.role != role; });
}

const Wait* Waits::find(Peer peer) const {
  const auto found = waits_.find(peer);
  return found == waits_.end() ? nullptr : &found->second;
}

Wait* Waits::find(Peer peer) { return const_cast<Wait*>(std::as_const(*this).find(peer)); }

std::optional<Instant> Waits::next_deadline() const {
  return deadlines_.empty() ? std::nullopt : std::optional(deadlines_.begin()->first);
}

std::optional<Peer> Waits::first_overdue(Instant now) const {
  return next_deadline().value_or(Instant::max()) <= now ? std::optional(deadlines_.begin()->second)
                                                         : std::nullopt;
}

std::string Waits::describe_overdue(Instant now) const {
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
  return fmt::to_string(fmt::join(lines, "; "));
}

}  // namespace baton::core
