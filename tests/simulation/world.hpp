#pragma once

#include <memory>
#include <set>

#include "tests/simulation/fate.hpp"
#include "tests/simulation/group.hpp"
#include "tests/simulation/judge.hpp"

namespace baton::simulation {

class Coordinator;

/// How long something takes when nothing goes wrong.
struct Span {
  int least_us;
  int most_us;
};

inline constexpr Span kWire{50, 2'000};
inline constexpr Span kDying{3'000, 20'000};
inline constexpr Span kShortWork{500, 20'000};
inline constexpr Span kLongWork{50'000, 900'000};
inline constexpr Span kStartUp{200'000, 2'000'000};

/// How one message or piece of work turns out.
struct Luck {
  /// With any stall.
  protocol::Duration time;
  std::optional<Kind> kind;
  protocol::Duration length;
};

/// What has gone wrong in a run.
struct Troubles {
  std::vector<Kind> mishaps;
  std::vector<protocol::FaultAction> faults;
  /// The devices whose host was cut off or whose keeper left, and the sum of those absences.
  std::set<int> away;
  protocol::Duration time_away{};

  bool are_none() const { return mishaps.empty() && faults.empty(); }
};

/// One `baton run`: its clock, and its processes alive or dead.
class World {
 public:
  World(const core::Setup& setup, Fate& fate, Judge& judge, Disk& disk);

  /// Until the coordinator has ended or died.
  const Coordinator& play();

  /// A cue. A mishap that strikes a process is carried out here, and any other is left to the caller.
  Luck meet(Site site, protocol::Peer peer, std::string_view what, Span span);

  template <class Role, class... Args>
  Role& spawn(Process& parent, Process::OnExit on_exit, Args&&... args) {
    auto owner = std::make_unique<Role>(*this, std::forward<Args>(args)...);
    Role& process = *owner;
    processes_.push_back(std::move(owner));
    parent.adopt(process, std::move(on_exit));
    return process;
  }

  /// The last to be started in that place, and nothing if none has been.
  Process* newest(protocol::Peer peer) const;
  Group& group_at(const std::string& rendezvous, int size);
  void mourn(const Process& dead);
  Coordinator& coordinator() { return *coordinator_; }
  std::string new_incarnation() const { return std::to_string(processes_.size()); }
  void show(const std::string& line);
  int host_of(int device) const { return shape.host_size > 0 ? device / shape.host_size : 0; }
  /// When the device's host is no longer cut off from the coordinator and from all others.
  protocol::Instant reachable_at(int device) const;

  const Shape& shape;
  const core::Setup& setup;
  Judge& judge;
  Disk& disk;
  Timeline timeline;
  Troubles troubles;

 private:
  void strike(const Mishap& mishap);
  void pause(Process& victim, protocol::Duration length);
  void haunt(protocol::Peer victim);
  void cut_off(int host, protocol::Duration length);
  void take_out(int device, protocol::Duration length);

  Fate& fate_;
  std::shared_ptr<Coordinator> coordinator_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::map<std::string, Group> groups_;
  /// By host.
  std::map<int, protocol::Instant> partitions_;
};

}  // namespace baton::simulation
