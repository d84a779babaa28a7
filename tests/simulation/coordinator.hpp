#pragma once

#include <set>

#include "coordinator/cluster/seats.hpp"
#include "coordinator/core/events.hpp"
#include "protocol/roster.hpp"
#include "tests/simulation/client.hpp"
#include "tests/simulation/keeper.hpp"
#include "tests/simulation/route_watch.hpp"

namespace baton::core {
class Core;
}

namespace baton::simulation {

/// The real core, roster and seats, in a stand-in for coordinator::Shell and the journal (coordinator.cpp)
/// and for cluster::Keepers (coordinator_seats.cpp).
class Coordinator : public Process {
 public:
  explicit Coordinator(World& world);
  ~Coordinator() override;

  /// The core begins when the first task process is prepared.
  void launch_task();
  void receive(Client& sender, protocol::Envelope envelope);
  void interrupt();
  void launch_keeper(int device);
  void receive(Keeper::Visit visit, const protocol::Envelope& envelope);
  void require_no_worker(int device) const;

  bool has_begun() const { return core_ != nullptr; }
  /// Whether an engine or a trainer rank has been given work.
  bool has_started_up() const { return started_up_; }
  /// Whether every trainer rank has asked to leave.
  bool has_heard_all_leave() const;
  /// Nothing if it was killed.
  const std::optional<core::End>& end() const { return end_; }

 private:
  void prepare(protocol::Envelope envelope);
  void handle(core::Event event);
  void check_waits();
  void check_blame(const core::RecoveryRecord& record) const;
  void tell_of_seats();
  void carry_out_for_seats();
  void on_alarm() override { handle(core::Tick{}); }
  /// False if the coordinator is killed first.
  bool reaches(protocol::Peer peer, std::string_view effect);

  void carry_out(const core::LaunchWorker& launch);
  void carry_out(const core::LaunchTask& launch);
  void carry_out(core::Send& send);
  void carry_out(const core::Dismiss& dismissal);
  void carry_out(const core::StrikeChild& strike);
  void carry_out(const core::Record& record);
  void stop_hearing(protocol::Peer peer);
  void write_journal(const core::Record& record);
  Process::OnExit reporter_for(protocol::Peer peer);

  std::unique_ptr<core::Core> core_;
  protocol::Roster roster_;
  std::map<protocol::Peer, Process*> children_;
  /// In a job across hosts, where a worker is its keeper's child.
  std::optional<cluster::Seats> seats_;
  std::map<int, Keeper::Visit> seated_;
  protocol::Instant seats_alarm_ = protocol::Instant::max();
  RouteWatch routes_;
  /// Whose hello was last delivered for each peer.
  std::map<protocol::Peer, Client*> heard_;
  std::set<const Client*> dismissed_;
  std::set<protocol::Peer> leavers_;
  std::optional<core::End> end_;
  bool started_up_ = false;
  int events_ = 0;
};

}  // namespace baton::simulation
