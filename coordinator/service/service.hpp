#pragma once

#include <deque>
#include <list>

#include "coordinator/core/digests.hpp"
#include "coordinator/core/engines.hpp"
#include "coordinator/core/events.hpp"
#include "coordinator/core/faults.hpp"
#include "coordinator/core/snapshot.hpp"
#include "coordinator/service/generation.hpp"

namespace baton::service {

/// `baton serve`: engines that do what a trainer asks, if it is in order. Like core::Core, it has no socket,
/// clock or thread.
class Service {
 public:
  /// `last_request` is the id of the last request that the shell itself sent.
  Service(core::Setup setup, protocol::RequestId last_request);

  core::Effects handle(protocol::Instant now, core::Event event);

  /// When a Tick is next due.
  std::optional<protocol::Instant> next_tick() const;

  core::Snapshot snapshot() const;
  /// Whether every engine has started once.
  bool is_ready() const { return is_ready_; }

 private:
  using Peer = protocol::Peer;
  using Message = protocol::Message;
  using Obstacle = std::optional<std::string>;
  using Tags = std::set<protocol::Tag>;

  enum class Presence { absent, greeting, joined, left, exited };

  struct Trainer {
    Presence presence = Presence::absent;
    protocol::RequestId hello{};
    std::string last_words;
  };

  /// A verb that changes all engines. It runs once every trainer rank has sent it.
  struct Command {
    Message request;
    /// By rank. One that has gone is taken out.
    std::map<int, protocol::RequestId> askers;
    /// The engines that have had their tries.
    std::set<int> given_up;
    Obstacle last_failure;
    /// Why no engine may serve what the trainer sent, though its own checks have passed.
    Obstacle rejection;
    protocol::Updated updated;
  };

  struct Engine : core::EngineState {
    core::Health health = core::Health::starting;
    /// It will not be started again.
    bool retiring = false;
    /// It has stopped, and its replacement has yet to be launched.
    bool awaits_launch = false;
    Tags asleep;
    bool is_paused = false;
    /// Its part in the running command. The first is with its workers while they are awaited.
    std::deque<Message> errands;
    bool has_sent_errand = false;
    /// Whether wrong or missing weights would explain its last failure.
    bool may_be_sound = false;

    bool is(std::initializer_list<core::Health> states) const {
      return std::ranges::count(states, health) > 0;
    }
    bool is_up() const {
      return !is({core::Health::starting, core::Health::stopping, core::Health::retired});
    }
  };

  // service.cpp: reactions to events, and the end.
  void on(core::Begin begin);
  void on(core::Received received);
  void on(const core::Exited& exited);
  void on(const core::Gone& gone);
  /// A service runs on one machine, and has no keepers.
  void on(const core::Joined& /*joined*/) {}
  void on(const core::Left& /*left*/) {}
  void on(const core::Interrupted& interrupted);
  void on(core::Tick tick);
  void on_notice(Peer peer, const Message& notice);
  void settle();
  void fail(const std::string& reason);
  void end();
  void call(core::Waits& waits, int worker, Message request, core::Limit limit, std::string purpose);
  void answer(Peer peer, protocol::RequestId id, Message reply);

  // requests.cpp: what trainers may ask, and when.
  void on_request(int rank, protocol::RequestId id, Message request);
  void on_hello(int rank, protocol::RequestId id);
  void welcome(int rank);
  void on_trainer_exit(int rank, const core::Exited& exited);
  void part_with(int rank, Presence presence);
  void gather(int rank, protocol::RequestId id, Message request);
  void answer_all(std::optional<Command>& command, const Message& reply);
  void watch_trainers();
  void on_trainer_overdue(const std::string& reason);
  Obstacle obstacle_to(const Message& command) const;
  Obstacle obstacle_to_generation() const;
  protocol::ServiceStatus status() const;

  // commands.cpp: how the engines carry out a command.
  void begin_command();
  void enlist(Engine& engine);
  void plan_update(Engine& engine);
  void advance(int index);
  void on_errand_reply(int worker, const core::Wait& wait, const Message& reply);
  void accept_update(int worker, const protocol::Updated& updated);
  void end_errand(int index);
  void judge(int index);
  bool command_is_over() const;
  Message conclude_command();

  // rollouts.cpp: requests to generate.
  void admit(int rank, protocol::RequestId id, protocol::Generate request);
  void dispatch();
  void assign(const Generation& generation, Generation::Share& share, int engine);
  /// Fires the faults that are due, and returns what one is to do to the answer.
  std::optional<protocol::FaultAction> rehearse(int worker, protocol::Version served);
  void on_samples(int worker, protocol::RequestId id, Message reply);
  void take_back(int engine);
  void set_gate(bool open);
  void fail_generations(const std::string& reason);
  void check_rollout_deadlines();

  // engines.cpp: starting, losing and replacing them.
  void launch_worker(int device);
  void on_worker_hello(Peer peer, protocol::RequestId id);
  void on_worker_reply(int worker, const Message& reply);
  void lose(Peer peer, const std::string& reason);
  void replace(int index, const std::string& reason, bool with_workers);
  void on_stopped(int index);
  void relaunch(int index);
  bool has_room_to_start() const;
  bool awaits(int engine) const;
  bool any_engine(std::initializer_list<core::Health> states) const;
  /// The version that has passed on some engine.
  std::optional<protocol::Version> held() const;

  const core::Placement& placement() const { return setup_.placement; }
  bool launches_trainer() const { return !setup_.job.trainer.command.empty(); }
  core::Limit startup_limit() const { return core::startup_limit_of(setup_.job); }
  core::Limit worker_limit() const { return core::worker_limit_of(setup_.job); }
  template <class Verb>
  const Verb* running() const {
    return running_ ? std::get_if<Verb>(&running_->request) : nullptr;
  }

  core::Setup setup_;
  protocol::RequestId last_request_;
  /// For trainers, and for workers in all but generation.
  core::Waits waits_;
  std::vector<Engine> engines_;
  std::set<int> running_workers_;
  int last_engine_life_ = 0;
  bool is_ready_ = false;

  std::vector<Trainer> trainers_;
  /// Trainers that follow one another each need a rendezvous of their own. These ranks have had this one.
  int trainer_life_ = 0;
  std::set<int> welcomed_;

  std::optional<Command> gathering_;
  std::optional<Command> running_;
  std::list<Generation> generations_;

  /// What the trainer's commands have made of the engines. A replacement catches up in its first update.
  Tags asleep_;
  bool is_paused_ = false;
  bool is_open_ = false;
  protocol::Instant shut_since_;
  std::string why_no_weights_ = "the weights are absent until the first update_weights";
  std::optional<protocol::Version> newest_;
  int updates_ = 0;
  core::Digests digests_;

  core::Faults faults_;
  /// Once it has a `failure`, the service only waits for trainers to hear of it.
  core::End ending_;
  bool ended_ = false;
  protocol::Instant now_;
  core::Effects effects_;
};

/// Such as "needs_update".
const char* state_of(core::Health health);

}  // namespace baton::service
