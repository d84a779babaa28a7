#include <fmt/core.h>

#include "coordinator/core/core.hpp"
#include "coordinator/core/dealing.hpp"
#include "coordinator/core/schedule.hpp"

namespace baton::core {

using namespace protocol;

void Core::advance() {
  for (dispatch(); !ended_ && stage_is_over(); dispatch()) {
    if (stage_ == Stage::train) {
      last_training_ = {stage_start_, now_};
    }
    times_[stage_] += now_ - std::exchange(stage_start_, now_);
    end_stage();
    if (agenda_.empty()) {
      end();
    } else {
      stage_ = agenda_.front();
      agenda_.pop_front();
      phases_struck_.clear();
      begin_stage();
    }
  }
}

// Work that waits for someone to be free or back, rather than for its stage to begin.
void Core::dispatch() {
  const bool needs_them = stage_ != Stage::halt && !winding_down_ && needs_engines();
  if (needs_them && !is_between_lives() && stage_ != Stage::join) {
    for (int engine = 0; engine < placement().engines() && engines_.any({Health::waiting}); ++engine) {
      if (engines_[engine].health() == Health::waiting && has_room_to_start(engine)) {
        relaunch_engine(engine);
      }
    }
    begin_catch_ups();
  }
  dispatch_rollouts();
  if (next_checkpoint_ && savers_ == 0) {
    begin_checkpoint();
  }
}

bool Core::stage_is_over() const {
  if (!waits_.empty()) {
    return false;
  }
  if (is_rolling_out()) {
    const auto shed = shedding();
    return rollout_is_over() || needs_repair() || (shed && shed->due <= now_);
  }
  switch (stage_) {
    case Stage::recall:
    case Stage::shed:
    case Stage::pause:
      return !awaits_paused_samples();
    case Stage::await_saved_samples:
      return !rollouts_->is_saving();
    case Stage::await_trainers:
      return !next_checkpoint_;
    case Stage::await_engines:
      return engines_.any_is_up() || engines_.any({Health::waiting});
    case Stage::await_servers:
      return !must_trainers_wait();
    default:
      return true;
  }
}

void Core::end_stage() {
  if (is_rolling_out()) {
    end_rollout();
  }
  for (int index = 0; index < placement().engines(); ++index) {
    Engine& engine = engines_[index];
    // Not at the end of `shed`, so that a straggler can have its part of what is spread anew.
    if ((stage_ == Stage::pause || stage_ == Stage::reopen) && engine.health() != Health::serving) {
      release_engine(index);
    }
    if (stage_ == Stage::join && engine.health() == Health::starting) {
      engines_.set(engine, Health::stale);
    } else if (stage_ == Stage::update && engine.health() == Health::updating) {
      engines_.set(engine, Health::verified);
      engine.holds = installing();
      for (const int worker : placement().workers_of(index)) {
        itineraries_.on_passed(worker);
      }
    } else if ((stage_ == Stage::resume || stage_ == Stage::reopen) && engine.health() == Health::verified) {
      engines_.set(engine, Health::serving);
    } else if (stage_ == Stage::resume && engine.shadow == Shadow::verified) {
      engines_.set(engine, Health::serving);
      engine.holds = installing();
    }
  }
}

void Core::begin_stage() {
  const Stage stage = stage_;
  switch (stage) {
    case Stage::await_keepers:
      return await_keepers();
    case Stage::join:
      return open();
    case Stage::update:
      return begin_update([](const Engine& engine) { return engine.health() == Health::updating; });
    case Stage::shadow:
      return fill_shadows();
    case Stage::review_shadow:
      return review_shadows();
    case Stage::compare_trainers:
      on_offer_ = true;
      mirrors_hold_served_ = false;
      if (const auto ranks = trainers_.disagreement()) {
        fail(fmt::format("version {} was not installed: {}", version_,
                         different_weights(ranks->first, ranks->second)));
      }
      return;
    case Stage::review_copy:
    case Stage::review_gates:
      return review();
    case Stage::judge:
      return judge();
    case Stage::end_repair:
      repairing_ = false;
      digests_.commit();
      itineraries_.on_commit();
      mirrors_hold_served_ = true;
      return;
    case Stage::commit:
      return commit();
    case Stage::train: {
      strike_victims(Phase::train, version_);
      auto shares = deal(*rollouts_->batch(), placement().trainers, !is_plain(setup_.job, setup_.hardware));
      for (int rank = 0; rank < placement().trainers; ++rank) {
        answer_trainer(rank,
                       Batch{step(), std::move(shares[rank]), setup_.sampling.temperature, "scaled_logits"});
        await_trainer(rank, trainer_limit());
        arm(waits_, {PeerRole::trainer, rank}, Phase::train, version_);
      }
      return;
    }
    case Stage::shed:
      for (const int engine : std::exchange(stragglers_, {})) {
        rollouts_->routes().on_shed(engine, now_);
        call_back(engine);
      }
      return;
    case Stage::give_up:
      return stop(*std::exchange(ending_.failure, std::nullopt));
    case Stage::stop:
      return fail(*ending_.failure);
    default:
      // A failure changes the stage.
      for (int engine = 0; engine < placement().engines() && stage_ == stage; ++engine) {
        begin_stage_for_engine(engine);
      }
      for (int rank = 0; rank < placement().trainers && stage_ == stage; ++rank) {
        begin_stage_for_trainer(rank);
      }
      if (stage_ == Stage::roll_call) {
        call_depots();
      }
  }
}

void Core::begin_stage_for_engine(int index) {
  Engine& engine = engines_[index];
  if (!engine.is_up()) {
    return;
  }
  const Lease& lease = leases_[placement().workers_of(index).front()];
  if (engine.shadow == Shadow::verified) {
    if (stage_ == Stage::resume) {
      swap_in(index);
    }
  } else if (stage_ == Stage::roll_call && engine.shadow == Shadow::failed) {
    ask_ranks(index, DropShadow{}, worker_limit());
  } else if (stage_ == Stage::recall && rollouts_->is_busy(index) && !(overlaps() && rollouts_->batch())) {
    call_back(index);
  } else if (stage_ == Stage::reopen && engine.health() == Health::verified) {
    ask_ranks(index, ContinueGeneration{served()}, worker_limit());
  } else if (stage_ == Stage::sleep_engines && setup_.memory.offload &&
             lease.holds(Holding::engine_weights)) {
    engines_.set(engine, Health::stale);
    engine.holds.reset();
    ask_ranks(index, Sleep{version_, {Tag::weights, Tag::kv_cache}}, worker_limit());
  } else if (stage_ == Stage::sleep_kv_cache && setup_.memory.offload && lease.holds(Holding::kv_cache)) {
    engines_.set(engine, engine.health() == Health::serving ? Health::verified : engine.health());
    ask_ranks(index, Sleep{installing(), {Tag::kv_cache}}, worker_limit());
  } else if (stage_ == Stage::wake_weights && engine.holds != installing()) {
    engines_.set(engine, Health::updating);
    engine.holds.reset();
    wake_engine(index, Holding::engine_weights, Tag::weights);
  } else if (stage_ == Stage::pause && engine.health() == Health::updating) {
    ask_ranks(index, PauseGeneration{installing(), /*abort=*/overlaps()}, worker_limit());
  } else if (stage_ == Stage::wake_kv_cache && engine.health() == Health::verified) {
    wake_engine(index, Holding::kv_cache, Tag::kv_cache);
  } else if (stage_ == Stage::resume && engine.health() == Health::verified) {
    ask_ranks(index, ContinueGeneration{installing()}, worker_limit());
  }
}

void Core::wake_engine(int engine, Holding holding, Tag tag) {
  wake_engine(engine, holding, [&](int device) {
    ask({PeerRole::worker, device}, WakeUp{installing(), {tag}}, worker_limit());
  });
}

void Core::wake_engine(int engine, Holding holding, const std::function<void(int device)>& ask_worker) {
  const bool kept_its_lease = engines_[engine].asleep_under_lease.erase(holding) > 0;
  for (const int device : placement().workers_of(engine)) {
    if (!kept_its_lease && (leases_[device].holds(holding) || !take_for_engine(device, {holding}))) {
      return;
    }
    ask_worker(device);
  }
}

void Core::begin_update(const std::function<bool(const Engine&)>& takes_part) {
  std::vector<int> workers;
  for (int index = 0; index < placement().engines(); ++index) {
    if (takes_part(engines_[index])) {
      std::ranges::copy(placement().workers_of(index), std::back_inserter(workers));
    }
  }
  const bool across_hosts = setup_.job.cluster.is_networked();
  if (across_hosts && !workers.empty()) {
    itineraries_.begin_round(workers);
  }
  for (const int worker : workers) {
    ask({PeerRole::worker, worker},
        UpdateWeights{installing(),
                      across_hosts ? std::optional(itineraries_.for_update(worker)) : std::nullopt},
        worker_limit());
  }
}

void Core::begin_stage_for_trainer(int rank) {
  const Peer trainer{PeerRole::trainer, rank};
  const int device = device_of(trainer);
  const Limit offloading{setup_.job.update.timeout, "update.timeout"};
  const bool offload = setup_.memory.offload;
  switch (stage_) {
    case Stage::load:
      if (trainers_.is_holding(rank) && trainers_.duty(rank) == Duty::hello) {
        welcome(rank);
      }
      return await_trainer(rank, startup_limit());
    case Stage::await_trainers:
      return await_trainer(rank, trainer_limit());
    case Stage::wake_trainers:
      if (offload && take(device, {Holding::trainer_weights, Holding::optimizer})) {
        ask(trainer, WakeUp{version_, {Tag::weights, Tag::optimizer}}, offloading);
      }
      return;
    case Stage::wake_trainer_weights:
      if (!leases_[device].holds(Holding::trainer_weights) && take(device, {Holding::trainer_weights})) {
        ask(trainer, WakeUp{installing(), {Tag::weights}}, offloading);
      }
      return;
    case Stage::sleep_optimizer:
      if (offload) {
        ask(trainer, Sleep{version_, {Tag::optimizer}, true}, offloading);
      }
      return;
    case Stage::make_room:
      if (!engines_.any({Health::waiting}) || engines_.any_is_up() ||
          !leases_[device].holds(Holding::trainer_weights)) {
        return;
      }
      [[fallthrough]];
    case Stage::sleep_trainers:
      if (offload) {
        on_offer_ = false;
        ask(trainer, Sleep{installing(), {Tag::weights}, true}, offloading);
      }
      return;
    case Stage::roll_call:
      ask(trainer, WakeUp{installing(), {}}, offloading);
      return ask({PeerRole::worker, device}, Status{}, worker_limit());
    case Stage::republish:
      if (!on_offer_ && trainers_.republishes(rank)) {
        ask(trainer, Republish{installing()}, offloading);
      } else if (!on_offer_) {
        do_without_republish(rank, "it does not serve 'republish'");
      }
      return;
    case Stage::save:
      answer_trainer(rank, Finished{final_model_folder(setup_.job)});
      return await_trainer(rank, trainer_limit());
    case Stage::leave:
      answer_trainer(rank, Ok{});
      return await_trainer(rank, trainer_limit());
    default:
      return;
  }
}

void Core::ask(Peer peer, Message request, Limit limit) {
  const auto phase = phase_of(stage_);
  if (phase) {
    strike_victims(*phase, installing());
  }
  call(waits_, peer, std::move(request), {purpose(), limit});
  if (phase) {
    arm(waits_, peer, *phase, installing());
  }
}

void Core::ask_ranks(int engine, const Message& request, Limit limit) {
  for (const int device : placement().workers_of(engine)) {
    ask({PeerRole::worker, device}, request, limit);
  }
}

void Core::commit() {
  for (int rank = 0; rank < placement().trainers; ++rank) {
    answer_trainer(rank, Ok{});
  }
  on_offer_ = false;
  itineraries_.on_commit();
  mirrors_hold_served_ = true;
  const bool unchanged = digests_.commit();
  if (const auto& batch = rollouts_->batch()) {
    StepRecord record = record_step(step(), *batch, times_, trainers_.metrics());
    record.trained_ago_s = {to_seconds(now_ - last_training_.first),
                            to_seconds(now_ - last_training_.second)};
    effects_.emplace_back(record);
    for (Alarm& alarm :
         alarms_of(record, *batch, unchanged, setup_.job.trainer.logprob_alarm, setup_.quantizes)) {
      effects_.emplace_back(std::move(alarm));
    }
  }
  times_.clear();
  agenda_ = step() < setup_.job.schedule.steps ? turn() : closing();
  rollouts_->on_commit(version_, now_);
  if (rollouts_->is_evaluating()) {
    agenda_.push_front(Stage::evaluate);
  }
  version_ = next(version_);
  plan_checkpoint(/*out_of_turn=*/false);
  if (ending_.failure) {
    stop(*std::exchange(ending_.failure, std::nullopt));
  }
}

}  // namespace baton::core
