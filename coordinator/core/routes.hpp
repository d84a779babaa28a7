#pragma once

#include <compare>
#include <deque>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "protocol/time.hpp"

namespace baton::core {

/// In the order of their claim on an engine: an evaluation's first, as it holds up the job, then the oldest.
struct GroupKey {
  bool trains;
  /// In the data's stream, or a held-out set's row.
  std::uint64_t position;

  auto operator<=>(const GroupKey&) const = default;
};

/// A sample's claim to be worked on.
struct Ticket {
  GroupKey group;
  int index;
  std::uint64_t attempt;
};

/// Which engine gets which sample. A group has one home, where its prompt is computed once. What does not fit
/// in an engine's batch waits here, so that it can go to whichever engine has room first.
class Routes {
 public:
  Routes(int engines, int capacity) : capacity_(capacity), lanes_(engines) {}

  void add(Ticket ticket);
  /// Those of its tickets that are not at an engine are void.
  void forget(GroupKey group);

  /// Whether a new group would be taken at once by one of the `open` engines.
  bool has_room(std::span<const int> open, int samples) const;
  /// The tickets to send now, each with its engine.
  std::vector<std::pair<int, Ticket>> place(std::span<const int> open);
  /// The engine took `time` over the `tokens` that it added.
  void on_answer(int engine, GroupKey group, protocol::Duration time, std::size_t tokens,
                 protocol::Instant now);
  /// The engine has given everything back, or is lost. Its groups need new homes.
  void release(int engine);

  /// The engines whose work would end sooner if it were spread anew, as others are idle.
  struct Shedding {
    std::vector<int> engines;
    protocol::Instant due;
  };
  std::optional<Shedding> shedding(std::span<const int> open) const;
  void on_shed(int engine, protocol::Instant now);
  void on_new_version(protocol::Instant now);

 private:
  struct Lane {
    /// Tickets at the engine, and of them by group.
    int sent = 0;
    std::map<GroupKey, int> groups;
    std::deque<Ticket> queue;
    std::vector<GroupKey> residents;
    /// Seconds for a token of one sample, or 0 while unknown.
    double pace = 0;
    protocol::Instant last_answer;
    /// On this version.
    bool has_answered = false;
    int sheds = 0;

    int load() const { return sent + static_cast<int>(queue.size()); }
  };

  bool has_room(const Lane& lane, int samples) const;
  std::optional<int> choose(std::span<const int> open, int samples) const;
  double best_pace(std::span<const int> open) const;
  void send_queued(int engine, std::vector<std::pair<int, Ticket>>& placed);

  int capacity_;
  std::vector<Lane> lanes_;
  std::map<GroupKey, int> homes_;
  std::map<GroupKey, std::vector<Ticket>> homeless_;
  protocol::Instant last_shed_;
};

}  // namespace baton::core
