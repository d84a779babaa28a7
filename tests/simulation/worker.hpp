#pragma once

#include <set>

#include "tests/simulation/client.hpp"
#include "tests/simulation/engine.hpp"
#include "tests/simulation/gate_watch.hpp"

namespace baton::simulation {

class Trainer;

/// The real lifecycle, in a stand-in for worker::Agent and worker::Supervisor (worker.cpp), for the work
/// on the arena (worker_steps.cpp) and for mirrors (worker_mirrors.cpp).
class Worker : public Client {
 public:
  Worker(World& world, int device);

 private:
  /// One engine process.
  struct Run {
    Engine* engine;
    worker::LifecycleSettings settings;
    GateWatch watch;
    std::optional<worker::Lifecycle> lifecycle;
    std::set<protocol::RequestId> admitted;
  };

  /// Of one trainer rank's weights.
  struct Mirror {
    std::uint64_t round = 0;
    Weights weights = 0;
  };
  struct Pull {
    int rank;
    protocol::Version version;
    std::uint64_t round;
    bool from_trainers;
    std::vector<protocol::Address> upstream;
  };
  using OnWeights = std::function<void(std::optional<Weights>)>;

  void on_request(protocol::RequestId id, protocol::Message request) override;
  void on_notice(const protocol::Message& notice) override;
  void on_alarm() override;
  void start(protocol::RequestId id, const protocol::Start& start);
  void start_engine(protocol::RequestId id, const protocol::StartEngine& how, bool asleep);
  void prepare(protocol::RequestId id, worker::Steps steps, const worker::Outcome& so_far);
  void stop_engine(protocol::RequestId id);
  void on_engine_exit(const Exit& exit);
  void report_exit(protocol::PeerRole role, const Exit& exit);
  bool is_ready() const { return run_ && run_->lifecycle; }

  void handle(worker::Event event);
  void carry_out(const worker::Perform& step);
  void carry_out(const worker::Abandon& abandon);
  void carry_out(worker::Admit& admit);
  void carry_out(worker::Report& report);
  void carry_out(const worker::Crash& crash);
  void carry_out(const worker::StrikeEngine& strike);

  void perform(const worker::Perform& step, OnOutcome done);
  void perform_own(const worker::Perform& step, OnOutcome done);
  worker::Outcome work_on_arena(const worker::Perform& step);
  void copy(const worker::Perform& step, OnOutcome done);
  void fetch(std::vector<int> ranks, protocol::Version version, std::optional<Weights> so_far,
             OnWeights done);
  void read_trainer(int rank, protocol::Version version, const OnWeights& done);
  void require_arena(worker::Action action) const;

  void learn(const protocol::UpdateWeights& update);
  void read_mirror(int rank, protocol::Version version, OnWeights done);
  void ask_upstream(Pull pull, OnWeights done);
  void fill_mirror(const Pull& pull, const OnWeights& done);
  /// The job is a message, which a partition holds up.
  void hop(Worker& to, Job job) const;

  /// The continuation is dropped if this engine process has been stopped or has died by then.
  template <class Continuation>
  auto while_running(Continuation continuation) {
    return [this, life = lives_, continuation = std::move(continuation)](const auto& result) {
      if (life == lives_) {
        continuation(result);
      }
    };
  }

  bool started_ = false;
  Trainer* trainer_ = nullptr;
  /// Present once the worker has been started with an engine.
  std::optional<worker::LifecycleSettings> settings_;
  std::optional<protocol::Server> server_;
  Arenas arenas_;
  std::optional<Run> run_;
  /// Grows when an engine process is stopped or has died.
  int lives_ = 0;
  /// Grows when a copy is abandoned.
  int copies_ = 0;
  std::vector<protocol::RequestId> stops_;
  /// Of the last update.
  std::optional<protocol::Itinerary> itinerary_;
  std::map<int, protocol::Address> directory_;
  std::map<int, Mirror> mirrors_;
};

}  // namespace baton::simulation
