#pragma once

#include "tests/simulation/arena.hpp"
#include "tests/simulation/world.hpp"
#include "worker/lifecycle.hpp"

namespace baton::simulation {

using OnOutcome = std::function<void(worker::Outcome)>;

/// Stands in for one rank's engine process: its commands (engine.cpp), and its decoding, a token at a time
/// and in step with the other ranks (engine_decoding.cpp). Each answer is given on its worker.
class Engine : public Process {
 public:
  using OnAnswer = std::function<void(protocol::Message)>;

  Engine(World& world, Process& worker, const Arenas& arenas)
      : Process(world, {protocol::PeerRole::engine, worker.peer().index}), worker_(worker), arenas_(arenas) {}

  virtual void load(const std::optional<std::string>& rendezvous, OnOutcome done);
  virtual void perform(worker::Action action, protocol::Version version, OnOutcome done);
  /// A probe or a swap, where there is a shadow.
  void perform_on_arena(const worker::Perform& step, OnOutcome done);
  /// The worker no longer waits for what it has asked.
  virtual void abandon_calls() {}
  void generate(protocol::Generate request, OnAnswer done);

 protected:
  virtual worker::Outcome apply(worker::Action action, protocol::Version version);
  virtual void move_memory(core::Holding holding, bool awake);

  core::Holdings awake_;

 private:
  struct Request {
    protocol::Generate body;
    OnAnswer done;
    /// The same on every rank.
    std::uint64_t key;
    /// The samples that it began to decode with, as a sum of hashes. 0 until it has begun.
    std::uint64_t company = 0;
  };

  /// `then` is told whether it went well, and ends the work.
  void work(std::string_view what, Span span, bool in_lockstep, std::function<void(bool)> then);
  void set_awake(core::Holding holding, bool awake);
  void answer(Job job);
  void tell_worker(Job job);
  void require_awake() const;
  const Arena& arena() const { return arenas_.at(served_arena_); }

  void begin_step(std::string_view cue);
  void meet_ranks();
  void decode(const std::vector<std::uint64_t>& keys);
  void sample_token(protocol::Sample& sample, const Request& request);
  /// Whether it has the request, and may begin it.
  bool can_decode(std::uint64_t key) const;
  void stop_decoding();
  void abort_requests();
  void fail_requests();
  void answer_request(Request& request, protocol::Message body);

  Process& worker_;
  const Arenas& arenas_;
  int served_arena_ = 0;
  Group* group_ = nullptr;
  /// What it names in its samples. Nothing while it is paused.
  std::optional<protocol::Version> version_;
  std::vector<Request> requests_;
  enum class Step { none, computing, waiting_for_ranks } step_ = Step::none;
  /// Grows when a step ends or is given up.
  int steps_ = 0;
};

}  // namespace baton::simulation
