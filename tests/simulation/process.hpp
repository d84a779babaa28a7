#pragma once

#include <list>
#include <optional>
#include <ranges>

#include "coordinator/core/leases.hpp"
#include "protocol/envelope.hpp"
#include "tests/simulation/timeline.hpp"

namespace baton::simulation {

class World;

struct Exit {
  bool clean;
  const char* how;
  bool killed;
};

/// What the operating system does for a process. An object outlives its process, until the run ends.
class Process {
 public:
  using OnExit = std::function<void(const Exit&)>;

  Process(World& world, protocol::Peer peer) : world_(world), peer_(peer) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  virtual ~Process() = default;

  protocol::Peer peer() const { return peer_; }
  bool is_alive() const { return alive_; }

  /// A job waits while the process is frozen, and is dropped once that is dead.
  void run(Job job);
  void at(protocol::Instant due, Job job);
  void after(protocol::Duration delay, Job job);

  /// One piece of work at a time, as on a thread. Each must lead to `end_work`.
  void queue_work(Job job);
  void end_work();

  void adopt(Process& child, OnExit on_exit);
  void strike(protocol::Blow blow);
  /// As process::Children::dismiss.
  void dismiss(Job on_gone);

 protected:
  /// Its children die with it. Its memory is freed a little later, and then its parent is told.
  void exit(const Exit& exit);
  void hold(core::Holding holding);
  void release(core::Holding holding);
  bool holds(core::Holding holding) const { return held_.contains(holding); }

  /// Takes the place of the alarm before.
  void set_alarm(std::optional<protocol::Instant> due);
  virtual void on_alarm() {}

  World& world_;

 private:
  /// Those on which it holds memory.
  std::ranges::iota_view<int, int> devices() const;
  void free(core::Holding holding);
  protocol::Instant family_gone_at() const;

  protocol::Peer peer_;
  bool alive_ = true;
  bool frozen_ = false;
  std::list<Job> backlog_;
  std::list<Job> work_;
  bool working_ = false;
  Process* parent_ = nullptr;
  std::vector<Process*> children_;
  OnExit on_exit_;
  protocol::Instant gone_at_;
  core::Holdings held_;
  std::optional<protocol::Instant> alarm_;
  /// The earliest wake-up on the timeline. Most alarms are moved before they ring, and need no entry.
  protocol::Instant wake_up_ = protocol::Instant::max();
};

}  // namespace baton::simulation
