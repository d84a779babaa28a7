#include <fmt/core.h>

#include "coordinator/core/core.hpp"

namespace baton::core {
namespace {

using namespace protocol;

constexpr Peer kTask{PeerRole::task};

/// A process that keeps a deadline of its own gets this much longer, as it can say more about the cause.
constexpr Duration kGrace = std::chrono::seconds(2);

}  // namespace

void Core::begin_stage() {
  switch (stage_) {
    case Stage::join:
      for (int device = 0; device < placement().devices; ++device) {
        effects_.emplace_back(LaunchWorker{device});
        waits_.begin({PeerRole::worker, device}, {"to connect at start-up", startup_limit()}, now_);
      }
      break;
    case Stage::take_prompts:
      call(kTask, TakePrompts{data_position(), setup_.job.rollout.prompts},
           {setup_.job.rollout.timeout, "rollout.timeout"});
      break;
    case Stage::score:
      score_next_group();
      break;
    case Stage::compare_trainers:
      if (const auto ranks = trainers_.disagreement()) {
        fail(fmt::format("version {} was not installed: {}", version_,
                         different_weights(ranks->first, ranks->second)));
      }
      break;
    case Stage::commit:
      commit();
      break;
    default:
      for (int device = 0; device < placement().engine_devices && !failure_; ++device) {
        begin_stage_for_engine(device);
      }
      for (int rank = 0; rank < placement().trainers && !failure_; ++rank) {
        begin_stage_for_trainer(rank);
      }
  }
}

void Core::begin_stage_for_engine(int device) {
  const Peer worker{PeerRole::worker, device};
  switch (stage_) {
    case Stage::generate:
      call(worker, Generate{rollout_.samples_on(placement().engine_on(device)), setup_.sampling},
           {setup_.job.rollout.timeout, "rollout.timeout"});
      break;
    case Stage::sleep_engines:
      call(worker, Sleep{version_, {Tag::weights, Tag::kv_cache}}, worker_limit());
      break;
    case Stage::wake_weights:
      if (take(device, {Holding::engine_weights})) {
        call(worker, WakeUp{version_, {Tag::weights}}, worker_limit());
      }
      break;
    case Stage::pause:
      call(worker, PauseGeneration{version_}, worker_limit());
      break;
    case Stage::update:
      call(worker, UpdateWeights{version_}, worker_limit());
      break;
    case Stage::wake_kv_cache:
      if (take(device, {Holding::kv_cache})) {
        call(worker, WakeUp{version_, {Tag::kv_cache}}, worker_limit());
      }
      break;
    case Stage::resume:
      call(worker, ContinueGeneration{version_}, worker_limit());
      break;
    default:
      break;
  }
}

void Core::begin_stage_for_trainer(int rank) {
  const Peer trainer{PeerRole::trainer, rank};
  const Limit training{setup_.job.trainer.timeout, "trainer.timeout"};
  const Limit offloading{setup_.job.update.timeout, "update.timeout"};
  switch (stage_) {
    case Stage::load:
      await_trainer(rank, startup_limit());
      break;
    case Stage::await_trainers:
      await_trainer(rank, training);
      break;
    case Stage::wake_trainers:
      if (take(device_of(trainer), {Holding::trainer_weights, Holding::optimizer})) {
        call(trainer, WakeUp{version_, {Tag::weights, Tag::optimizer}}, offloading);
      }
      break;
    case Stage::train:
      answer_trainer(rank, Batch{step(), rollout_.share(rank, placement().trainers),
                                 setup_.sampling.temperature, "scaled_logits"});
      await_trainer(rank, training);
      break;
    case Stage::sleep_optimizer:
      call(trainer, Sleep{version_, {Tag::optimizer}, true}, offloading);
      break;
    case Stage::sleep_trainers:
      call(trainer, Sleep{version_, {Tag::weights}, true}, offloading);
      break;
    case Stage::save:
      answer_trainer(rank, Finished{final_model_folder(setup_.job)});
      await_trainer(rank, training);
      break;
    case Stage::leave:
      answer_trainer(rank, Ok{});
      await_trainer(rank, training);
      break;
    default:
      break;
  }
}

std::optional<std::string> Core::accept(Peer peer, Message reply) {
  const job::Job& job = setup_.job;
  if (const auto* taken = std::get_if<Prompts>(&reply); taken != nullptr && stage_ == Stage::take_prompts) {
    if (std::cmp_not_equal(taken->prompts.size(), job.rollout.prompts)) {
      return fmt::format("{} prompts came, not {}", taken->prompts.size(), job.rollout.prompts);
    }
    rollout_ = Rollout(taken->prompts, data_position(), job.rollout.samples_per_prompt, job.seed,
                       placement().engines());
    return std::nullopt;
  }
  if (auto* done = std::get_if<Samples>(&reply); done != nullptr && stage_ == Stage::generate) {
    return rollout_.accept_samples(placement().engine_on(peer.index), placement().engine_rank_on(peer.index),
                                   std::move(done->samples), Version{step() - 1});
  }
  if (auto* scores = std::get_if<Scores>(&reply); scores != nullptr && stage_ == Stage::score) {
    auto complaint = rollout_.accept_rewards(std::move(scores->rewards));
    if (!complaint) {
      score_next_group();
    }
    return complaint;
  }
  if (const auto* updated = std::get_if<Updated>(&reply); updated != nullptr && stage_ == Stage::update) {
    effects_.emplace_back(UpdateRecord{placement().engine_on(peer.index), peer.index, version_, *updated});
    return updated->digest ? digests_.accept(peer.index, *updated->digest) : std::nullopt;
  }
  const bool needs_content = stage_ == Stage::take_prompts || stage_ == Stage::generate ||
                             stage_ == Stage::score || stage_ == Stage::update;
  if (needs_content || !std::holds_alternative<Ok>(reply)) {
    return failure_in(reply);
  }
  if (stage_ == Stage::sleep_engines) {
    leases_[device_of(peer)].give_up({Holding::engine_weights, Holding::kv_cache});
  } else if (stage_ == Stage::sleep_optimizer) {
    leases_[device_of(peer)].give_up({Holding::optimizer});
  } else if (stage_ == Stage::sleep_trainers) {
    leases_[device_of(peer)].give_up({Holding::trainer_weights});
  }
  return std::nullopt;
}

void Core::score_next_group() {
  if (const Group* group = rollout_.unscored()) {
    call(kTask, Score{group->samples},
         {setup_.job.reward.timeout * std::ssize(group->samples) + kGrace, "reward.timeout for each sample"});
  }
}

void Core::commit() {
  for (int rank = 0; rank < placement().trainers; ++rank) {
    answer_trainer(rank, Ok{});
  }
  const bool unchanged = digests_.commit();
  if (step() == 0) {
    return;
  }
  StepRecord record = record_step(step(), rollout_.groups(), times_, trainers_.metrics());
  const std::optional<double> difference = record.metrics.at(kLogprobDiff);
  const bool had_signal = record.metrics.at("reward/flat_groups") < 1;
  effects_.emplace_back(std::move(record));
  if (unchanged && had_signal) {
    effects_.emplace_back(
        Alarm{step(), "unchanged_weights",
              "rewards differed, yet the engines' weights are bit for bit those of the last version. Does "
              "the trainer step its optimizer, and publish what it trained?"});
  }
  if (difference && !(*difference <= setup_.job.trainer.logprob_alarm)) {
    effects_.emplace_back(Alarm{
        step(), "logprob_diff",
        fmt::format("the trainer's log-probabilities differ from the engine's by {:.3g} on average, above "
                    "trainer.logprob_alarm ({}). {}",
                    *difference, setup_.job.trainer.logprob_alarm,
                    setup_.quantizes ? "The engine's quantization may be the cause; if so, raise that."
                                     : "Does the trainer divide its logits by the temperature?")});
  }
}

std::string Core::purpose() const {
  if (step() > setup_.job.schedule.steps) {
    return fmt::format("in phase {} after the last step", name_of(stage_));
  }
  if (stage_ == Stage::join) {
    return "at start-up";
  }
  const Group* group = stage_ == Stage::score ? rollout_.unscored() : nullptr;
  return fmt::format("in phase {} of version {}{}", name_of(stage_), version_,
                     group != nullptr ? fmt::format(" (row {})", group->samples.front().row) : "");
}

std::uint64_t Core::data_position() const {
  return static_cast<std::uint64_t>(step() - 1) * setup_.job.rollout.prompts;
}

Limit Core::startup_limit() const { return {setup_.job.cluster.startup_timeout, "cluster.startup_timeout"}; }

Limit Core::worker_limit() const {
  return {setup_.job.update.timeout + kGrace, "update.timeout and a margin"};
}

}  // namespace baton::core
