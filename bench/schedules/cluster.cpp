#include "bench/schedules/cluster.hpp"

#include <deque>

#include "bench/schedules/costs.hpp"
#include "bench/schedules/engine.hpp"
#include "coordinator/core/core.hpp"

namespace baton::bench {
namespace {

using namespace protocol;

constexpr int kWarmUpStepsBeyondStaleness = 4;

core::Setup setup_of(const Experiment& experiment) {
  constexpr std::chrono::hours kNoHurry{24};
  constexpr int kNeverReached = 1'000'000;
  constexpr int kLongestBlocks = kLongFactor * kLongestShortBlocks;
  const auto [gpus, trainer_gpus, max_staleness, steps] = experiment;
  core::Setup setup{.job = {.reward = {.timeout = kNoHurry},
                            .rollout = {.prompts = kPromptsPerGpu * gpus,
                                        .samples_per_prompt = kSamplesPerPrompt,
                                        .max_new_tokens = kLongestBlocks,
                                        .timeout = kNoHurry},
                            .schedule = {kNeverReached, kNeverReached, max_staleness},
                            .cluster = {.devices = gpus, .startup_timeout = kNoHurry},
                            .trainer = {.timeout = kNoHurry},
                            .engine = {.max_batch = kMaxBatch},
                            .update = {.timeout = kNoHurry}},
                    .placement = {gpus, gpus - trainer_gpus, trainer_gpus > 0 ? trainer_gpus : gpus,
                                  kGpusPerEngine, /*servers=*/true},
                    .hardware = {.on_gpus = true, .devices_per_gpu = 1},
                    .memory = {.groups = {{}}, .offload = trainer_gpus == 0},
                    .sampling = {.max_new_tokens = kLongestBlocks}};
  setup.start.server.emplace();
  return setup;
}

/// Since the start. Seconds of work are those of single GPUs.
struct Totals {
  double seconds = 0;
  double engines = 0;
  double prefilling_again = 0;
  double decoding = 0;
  double batch_seconds = 0;
  double trainers = 0;
  double tokens = 0;
  double samples = 0;
  double long_samples = 0;
};

class Cluster {
 public:
  explicit Cluster(const Experiment& experiment)
      : setup_(setup_of(experiment)), core_(setup_, {}, RequestId{}), trainers_(setup_.placement.trainers) {
    for (int engine = 0; engine < setup_.placement.engines(); ++engine) {
      engines_.emplace_back(clock_, [this, engine](RequestId id, Message body) {
        tell_core({PeerRole::worker, engine * kGpusPerEngine}, Envelope::reply(id, std::move(body)));
      });
    }
    handle(core::Begin{});
  }

  /// To the commit of that step.
  Totals run_to(int step) {
    while (step_ < step) {
      if (const Instant tick = core_.next_tick().value(); tick < clock_.next()) {
        clock_.move_to(tick);
        handle(core::Tick{});
      } else {
        clock_.run_next();
      }
    }
    return totals();
  }

  const core::Placement& placement() const { return setup_.placement; }
  int max_lag() const { return max_lag_; }

 private:
  void handle(core::Event event) {
    for (core::Effect& effect : core_.handle(clock_.now(), std::move(event))) {
      if (const auto* launch = std::get_if<core::LaunchWorker>(&effect)) {
        ask_core({PeerRole::worker, launch->index}, Hello{PeerRole::worker, launch->index});
      } else if (auto* send = std::get_if<core::Send>(&effect)) {
        deliver(send->peer, std::move(send->envelope));
      } else {
        note(std::get<core::Record>(effect));
      }
    }
  }

  void note(const core::Record& record) {
    if (const auto* step = std::get_if<core::StepRecord>(&record)) {
      step_ = step->step;
      max_lag_ = std::max(max_lag_, step->step - 1 - step->oldest_version);
    } else if (const auto* end = std::get_if<core::End>(&record)) {
      throw std::runtime_error(end->failure.value_or("the job has ended"));
    }
  }

  void tell_core(Peer peer, Envelope envelope, double delay = 0) {
    clock_.after(delay + kMessageSeconds,
                 [this, received = core::Received{peer, std::move(envelope)}]() mutable {
                   handle(std::move(received));
                 });
  }

  void ask_core(Peer peer, Message request, double delay = 0) {
    last_request_ = next(last_request_);
    tell_core(peer, Envelope::request(last_request_, std::move(request)), delay);
  }

  void deliver(Peer peer, Envelope envelope) {
    if (const auto* error = std::get_if<Error>(&envelope.body)) {
      throw std::runtime_error(error->message);
    }
    if (peer.role == PeerRole::trainer) {
      deliver_to_trainer(peer, envelope);
    } else if (peer.role == PeerRole::task) {
      deliver_to_task(peer, envelope);
    } else if (const auto* start = std::get_if<Start>(&envelope.body)) {
      tell_core(peer, Envelope::reply(*envelope.id, Ok{}));
      if (start->trainer) {
        ask_core({PeerRole::trainer, *start->trainer}, Hello{PeerRole::trainer, *start->trainer});
      }
    } else if (envelope.id) {
      engines_.at(placement().engine_on(peer.index)).serve(*envelope.id, std::move(envelope.body));
    }
  }

  void deliver_to_task(Peer peer, const Envelope& envelope) {
    if (const auto* take = std::get_if<TakePrompts>(&envelope.body)) {
      Prompts taken;
      for (int index = 0; index < take->count; ++index) {
        taken.prompts.push_back({take->position + index, Tokens(kPromptBlocks)});
      }
      tell_core(peer, Envelope::reply(*envelope.id, std::move(taken)));
    } else {
      const std::size_t samples = std::get<Score>(envelope.body).samples.size();
      tell_core(peer, Envelope::reply(*envelope.id, Scores{std::vector<double>(samples)}), kRewardSeconds);
    }
  }

  // The core waits for the last rank's publish, as the ranks would wait for each other.
  void deliver_to_trainer(Peer peer, const Envelope& envelope) {
    if (envelope.id) {
      tell_core(peer, Envelope::reply(*envelope.id, Ok{}), kSleepOrWakeSeconds);
    } else if (const auto* batch = std::get_if<Batch>(&envelope.body)) {
      const double seconds = train(*batch);
      trainers_[peer.index].begin(clock_.now(), seconds);
      ask_core(peer, Publish{.version = Version{batch->step}}, seconds);
    } else if (std::holds_alternative<Welcome>(envelope.body)) {
      ask_core(peer, Publish{});
    } else {
      ask_core(peer, NextBatch{});
    }
  }

  /// Returns the seconds that it takes.
  double train(const Batch& batch) {
    double blocks = 0;
    for (const Group& group : batch.groups) {
      for (const Sample& sample : group.samples) {
        const auto answer = static_cast<double>(sample.response.size());
        if (answer != blocks_of_answer(sample.seed)) {
          throw std::runtime_error("a sample is trained before its end");
        }
        blocks += kPromptBlocks + answer;
        trained_.tokens += kTokensPerBlock * answer;
        trained_.samples += 1;
        trained_.long_samples += answer > kLongestShortBlocks ? 1 : 0;
      }
    }
    return train_seconds(kTokensPerBlock * blocks);
  }

  Totals totals() const {
    Totals totals = trained_;
    totals.seconds = to_seconds(clock_.now().time_since_epoch());
    for (const Engine& engine : engines_) {
      const Engine::Work& work = engine.work();
      totals.engines += kGpusPerEngine * work.busy.seconds_until(clock_.now());
      totals.prefilling_again += kGpusPerEngine * work.prefilling_again.seconds_until(clock_.now());
      totals.decoding += work.decoding;
      totals.batch_seconds += work.batch_seconds;
    }
    for (const Meter& trainer : trainers_) {
      totals.trainers += trainer.seconds_until(clock_.now());
    }
    return totals;
  }

  core::Setup setup_;
  core::Core core_;
  Clock clock_;
  /// Their jobs on the clock need them to stay where they are.
  std::deque<Engine> engines_;
  std::vector<Meter> trainers_;
  RequestId last_request_{};
  Totals trained_;
  int step_ = 0;
  int max_lag_ = 0;
};

}  // namespace

Figures simulate(const Experiment& experiment) {
  Cluster cluster(experiment);
  const int warm_up =
      experiment.max_staleness == 0 ? 1 : experiment.max_staleness + kWarmUpStepsBeyondStaleness;
  const Totals before = cluster.run_to(warm_up);
  const Totals after = cluster.run_to(warm_up + experiment.steps);
  const auto gain = [&](double Totals::* total) { return after.*total - before.*total; };
  const double seconds = gain(&Totals::seconds);
  const double engine_seconds = seconds * cluster.placement().engine_devices;
  return {.step_seconds = seconds / experiment.steps,
          .trained_tokens_per_second = gain(&Totals::tokens) / seconds,
          .busy = (gain(&Totals::engines) + gain(&Totals::trainers)) / (seconds * experiment.gpus),
          .engines_busy = gain(&Totals::engines) / engine_seconds,
          .trainers_busy = gain(&Totals::trainers) / (seconds * cluster.placement().trainers),
          .engines_prefilling_again = gain(&Totals::prefilling_again) / engine_seconds,
          .mean_batch = gain(&Totals::batch_seconds) / gain(&Totals::decoding),
          .long_share = gain(&Totals::long_samples) / gain(&Totals::samples),
          .max_lag = cluster.max_lag()};
}

}  // namespace baton::bench
