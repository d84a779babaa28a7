#pragma once

#include <functional>

#include "coordinator/core/digests.hpp"
#include "coordinator/core/engines.hpp"
#include "coordinator/core/events.hpp"
#include "coordinator/core/faults.hpp"
#include "coordinator/core/itineraries.hpp"
#include "coordinator/core/leases.hpp"
#include "coordinator/core/rollouts.hpp"
#include "coordinator/core/setup.hpp"
#include "coordinator/core/snapshot.hpp"
#include "coordinator/core/trainers.hpp"
#include "coordinator/core/turn.hpp"
#include "coordinator/core/waits.hpp"

namespace baton::core {

/// The schedule. It has no socket, clock or thread: an event goes in, and effects come out.
class Core {
 public:
  /// `last_request` is the id of the last request that the shell itself sent.
  Core(Setup setup, const History& history, protocol::RequestId last_request);

  Effects handle(protocol::Instant now, Event event);

  /// When a Tick is next due.
  std::optional<protocol::Instant> next_tick() const;

  Snapshot snapshot() const;
  const Lease& lease(int device) const { return leases_[device]; }

 private:
  using Peer = protocol::Peer;
  using Message = protocol::Message;

  static constexpr Peer kTask{protocol::PeerRole::task};

  // core.cpp: reactions to events.
  void on(Begin begin);
  void on(Received received);
  void on(const Exited& exited);
  void on(const Gone& gone);
  void on(const Interrupted& interrupted);
  void on(Tick tick);
  void on_overdue(Waits& waits, Peer peer);
  void on_giving_up(int rank, const protocol::GivingUp& notice);
  void on_notice(Peer peer, const Message& notice);
  void on_phase_started(int worker, const protocol::PhaseStarted& started);
  void on_trainer_request(int rank, protocol::RequestId id, Message request);
  void on_hello(Peer peer, protocol::RequestId id, const protocol::Hello& hello);
  void welcome(int rank);

  // stages.cpp: what each stage asks for.
  void advance();
  void dispatch();
  bool stage_is_over() const;
  void end_stage();
  void begin_stage();
  void begin_stage_for_engine(int index);
  void begin_stage_for_trainer(int rank);
  void ask(Peer peer, Message request, Limit limit);
  void ask_ranks(int engine, const Message& request, Limit limit);
  void wake_engine(int engine, Holding holding, protocol::Tag tag);
  /// Takes the leases, and has each worker asked that is asleep.
  void wake_engine(int engine, Holding holding, const std::function<void(int device)>& ask_worker);
  void begin_update(const std::function<bool(const Engine&)>& takes_part);
  void commit();

  // answers.cpp: what it accepts.
  void on_reply(Waits& waits, Peer peer, Message reply);
  void on_trainer_reply(int rank, const Message& reply);
  void on_worker_reply(int device, const Message& reply, std::optional<protocol::Phase> phase);
  std::string complaint_in(int device, const protocol::Error& error) const;
  void on_stop_reply(int device, const Message& reply);
  Complaint accept_update(int device, const Message& reply);
  std::string blame(Peer peer, const std::string& complaint) const;

  // traffic.cpp: the requests of rollouts, which run beside the stages.
  void dispatch_rollouts();
  std::span<const int> open_engines() const;
  bool overlaps() const;
  void send(Peer peer, ErrandId errand, Message request);
  void send_cancellation();
  void on_stream_reply(Peer peer, protocol::RequestId id, Message reply);
  void pass_on_records();
  void release_engine(int engine);
  bool awaits_paused_samples() const;
  bool needs_repair() const;
  std::optional<Routes::Shedding> shedding() const;
  bool rollout_is_over() const;
  void end_rollout();
  void call_back(int engine);

  // recovery.cpp: what follows a failure.
  void lose(Peer peer, const std::string& reason, bool killed = false);
  void suspect(int engine, const std::string& reason, bool in_copy);
  void review();
  void call_depots();
  void judge();
  void do_without_republish(int rank, const std::string& why);
  bool spend_restart(int index, const std::string& reason);
  void replace_engine(int index, const std::string& reason, bool with_workers);
  void stop_engine(int index, bool with_workers);
  void replace_task(const std::string& reason);
  void replace_trainer(Peer lost, const std::string& reason);
  void roll_back(Peer lost, const std::string& reason);

  // launches.cpp: starting and ending processes.
  void open();
  void launch_worker(int device, Waits& waits);
  void start_worker(int device, Waits& waits);
  void dismiss(Peer peer, Waits& waits);
  void on_engine_stopped(int device);
  void end_stop(int index);
  void relaunch_engine(int index);
  bool servers_take_turns() const;
  bool has_room_to_start(int engine) const;
  bool must_trainers_wait() const;
  void on_started(Peer peer, const Message& reply);

  // arrivals.cpp: the keepers of a job across hosts, and the engines that come and go with them.
  void on(const Joined& joined);
  void on(const Left& left);
  bool has_keeper(int device) const;
  bool has_keepers(int engine) const;
  bool is_needed_to_start(int device) const;
  void await_keepers();
  void await_keeper(int device, Waits& waits);
  void set_aside(int index);
  void count_out(int index);
  void give_up_on(int device, const std::string& reason);

  // catch_up.cpp: a newcomer's way to the served version, beside the stages.
  void begin_catch_ups();
  void take_catch_up_step(int index);
  void on_catch_up_reply(int device, const Message& reply);
  bool is_overtaken(const CatchUp& catch_up) const;
  void end_catch_up_step(int index);

  // shadow.cpp: an update beside generation.
  void fill_shadows();
  void on_shadow_failed(int engine, const std::string& reason, bool in_copy);
  void review_shadows();
  void swap_in(int engine);

  // endings.cpp: checkpoints, and the ways in which a job ends.
  void plan_checkpoint(bool out_of_turn);
  void begin_checkpoint();
  void on_checkpoint_reply(int rank, const Message& reply);
  void stop_soon(std::string reason);
  void stop(std::string reason);
  void fail(std::string reason);
  void end();

  // rehearsal.cpp: the job's faults.
  void strike_victims(protocol::Phase phase, protocol::Version version);
  void arm(Waits& waits, Peer peer, protocol::Phase phase, protocol::Version version);
  std::optional<protocol::FaultAction> take_tampering(Peer peer, protocol::Phase phase,
                                                      protocol::Version version);
  void strike(const protocol::Fault& fault, protocol::Blow blow);

  // calls.cpp: what the others share.
  void call(Waits& waits, Peer peer, Message request, Wait wait);
  void await_trainer(int rank, Limit limit);
  void answer_trainer(int rank, Message reply);
  void refuse(Peer peer, protocol::RequestId id, std::string reason);
  [[nodiscard]] bool take(int device, const Holdings& holdings);
  void give_up(int device, const Holdings& holdings);
  /// These two are for all devices behind the worker.
  [[nodiscard]] bool take_for_engine(int worker, const Holdings& holdings);
  void give_up_for_engine(int worker, const Holdings& holdings);
  void record_lease(int device);
  bool awaits_engine(const Waits& waits, int engine) const;
  std::string purpose() const;
  int device_of(Peer peer) const;
  std::string name_of_process(Peer peer) const;
  Limit startup_limit() const { return startup_limit_of(setup_.job); }
  Limit worker_limit() const { return worker_limit_of(setup_.job); }
  Limit trainer_limit() const;

  const Placement& placement() const { return setup_.placement; }
  Engine& engine_on(int device) { return engines_[placement().engine_on(device)]; }
  bool is_at_first_start() const {
    return trainer_life_ == 0 &&
           (stage_ == Stage::await_keepers || stage_ == Stage::join || stage_ == Stage::load);
  }
  /// No worker is wanted, until all start anew.
  bool is_between_lives() const { return stage_ == Stage::dismiss || stage_ == Stage::await_keepers; }
  /// An engine's end holds up the stage, unless its host may be cut off and no trainer needs its memory.
  Waits& waits_for_stops() {
    return setup_.job.cluster.is_networked() && placement().is_separate() ? background_ : waits_;
  }
  bool is_rolling_out() const { return is_gathering(stage_) || stage_ == Stage::evaluate; }
  /// The trainer's state is in flux, so it can be saved only after the step's commit.
  bool is_mid_step() const {
    return rollouts_ && rollouts_->batch() && !trainers_.are_between_steps() && trainers_.save_checkpoints();
  }
  /// A repair waits for an engine, and may outlast the last evaluation.
  bool needs_engines() const {
    return step() <= setup_.job.schedule.steps || repairing_ || (rollouts_ && rollouts_->is_evaluating());
  }
  int step() const { return format_as(version_); }
  protocol::Version served() const { return protocol::Version{step() - 1}; }
  protocol::Version installing() const { return repairing_ ? served() : version_; }

  Setup setup_;
  protocol::RequestId last_request_;
  Agenda agenda_;
  Stage stage_ = Stage::dismiss;
  /// The version being made: the engines serve the one before until this one commits.
  protocol::Version version_{0};
  /// These hold up the stage. Those in the background, for a replacement's start or a checkpoint, do not.
  Waits waits_;
  Waits background_;
  Streams streams_;
  std::vector<Lease> leases_;
  Engines engines_;
  Trainers trainers_;
  /// Made anew from the checkpoint at each start.
  std::optional<Rollouts> rollouts_;
  /// The engines that the stage `shed` is for.
  std::vector<int> stragglers_;
  Digests digests_;
  /// Whether the workers can read the trainer's weights without a republish.
  bool on_offer_ = false;
  bool repairing_ = false;

  /// The devices that have one.
  std::set<int> keepers_;
  Itineraries itineraries_;
  /// From a commit until the trainers may be read again.
  bool mirrors_hold_served_ = false;

  std::set<int> running_workers_;
  /// Until they are gone.
  std::set<Peer> dismissed_;
  /// As an engine's `life`.
  int last_life_ = 0;
  int trainer_life_ = 0;
  Restarts trainer_restarts_;
  Restarts task_restarts_;
  std::string last_trainer_error_;

  Checkpoint checkpoint_;
  /// One that is due, with the files of the ranks that have answered.
  std::optional<Checkpoint> next_checkpoint_;
  /// The ranks that have yet to answer.
  int savers_ = 0;
  /// Why the last step has none.
  std::optional<std::string> lost_last_checkpoint_;
  bool warned_of_no_checkpoints_ = false;

  Faults faults_;
  std::set<protocol::Phase> phases_struck_;
  std::multimap<protocol::Instant, protocol::Fault> thaws_;

  protocol::Instant stage_start_;
  StageTimes times_;
  std::pair<protocol::Instant, protocol::Instant> last_training_;
  /// Its `failure` is set from the moment that the job is bound to end early.
  End ending_;
  /// The job only waits for a last checkpoint.
  bool winding_down_ = false;
  bool ended_ = false;
  protocol::Instant now_;
  Effects effects_;
};

}  // namespace baton::core
