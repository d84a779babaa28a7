#pragma once

#include "coordinator/core/digests.hpp"
#include "coordinator/core/events.hpp"
#include "coordinator/core/leases.hpp"
#include "coordinator/core/rollout.hpp"
#include "coordinator/core/setup.hpp"
#include "coordinator/core/trainers.hpp"
#include "coordinator/core/turn.hpp"
#include "coordinator/core/waits.hpp"

namespace baton::core {

/// The synchronous schedule. It has no socket, clock or thread: an event goes in, and effects come out.
/// core.cpp has its reactions to events, and stages.cpp what each stage asks for and accepts.
class Core {
 public:
  /// `last_request` is the id of the last request that the shell itself sent.
  Core(Setup setup, protocol::RequestId last_request);

  Effects handle(protocol::Instant now, Event event);

  /// When a Tick is next due.
  std::optional<protocol::Instant> next_tick() const { return waits_.next_deadline(); }

  const Lease& lease(int device) const { return leases_[device]; }

 private:
  void on(Begin begin);
  void on(Received received);
  void on(const Exited& exited);
  void on(const Gone& /*gone*/) {}
  void on(const Interrupted& interrupted);
  void on(Tick tick);
  void on_notice(int worker, const protocol::Message& notice);
  void on_trainer_request(int rank, protocol::RequestId id, const protocol::Message& request);
  void on_worker_hello(int worker, protocol::RequestId id);
  void on_reply(protocol::Peer peer, protocol::Message reply);
  void advance();
  void fail(std::string reason);

  void begin_stage();
  void begin_stage_for_engine(int device);
  void begin_stage_for_trainer(int rank);
  /// Why the reply is not what the stage needs; nothing once it is taken.
  std::optional<std::string> accept(protocol::Peer peer, protocol::Message reply);
  void score_next_group();
  void commit();

  void call(protocol::Peer peer, protocol::Message request, Limit limit);
  void await_trainer(int rank, Limit limit);
  void answer_trainer(int rank, protocol::Message reply);
  [[nodiscard]] bool take(int device, const Holdings& holdings);
  std::string purpose() const;
  const Placement& placement() const { return setup_.placement; }
  int device_of(protocol::Peer peer) const;
  std::string name_of_process(protocol::Peer peer) const;
  int step() const { return format_as(version_); }
  std::uint64_t data_position() const;
  Limit startup_limit() const;
  Limit worker_limit() const;

  Setup setup_;
  protocol::RequestId last_request_;
  Agenda agenda_;
  Stage stage_ = Stage::join;
  /// The version being made: the engines serve the one before until this one commits.
  protocol::Version version_{0};
  Waits waits_;
  std::vector<Lease> leases_;
  Trainers trainers_;
  Rollout rollout_;
  Digests digests_;
  protocol::Instant stage_start_;
  StageTimes times_;
  std::optional<std::string> failure_;
  bool ended_ = false;
  protocol::Instant now_;
  Effects effects_;
};

}  // namespace baton::core
