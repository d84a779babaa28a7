#include <fmt/core.h>

#include "coordinator/core/core.hpp"

namespace baton::core {

using namespace protocol;

void Core::lose(Peer peer, const std::string& reason, bool killed) {
  // What fails at the first start-up, unless it was killed, is far more often set up wrongly than unlucky.
  const bool is_set_up_wrongly = is_at_first_start() && !killed;
  const bool takes_trainer =
      peer.role == PeerRole::trainer || (peer.role == PeerRole::worker && placement().trainer_on(peer.index));
  // The model is saved by then. Another start is not worth it if it would have to train again.
  const bool has_left = stage_ == Stage::leave && checkpoint_.version != served();
  if (!setup_.job.recovery || stage_ == Stage::halt || is_set_up_wrongly ||
      (takes_trainer && (ending_.failure || has_left))) {
    // The last checkpoint needs only the trainer.
    if (takes_trainer || !winding_down_) {
      fail(reason);
    }
  } else if (winding_down_) {
    return;
  } else if (peer == kTask) {
    replace_task(reason);
  } else if (takes_trainer) {
    replace_trainer(peer, reason);
  } else if (stage_ != Stage::join) {
    replace_engine(placement().engine_on(peer.index), reason, peer.role == PeerRole::worker);
  } else if (spend_restart(placement().engine_on(peer.index), reason)) {
    // Some workers may not be there yet to stop their ranks, and nothing is lost by starting all anew.
    roll_back(peer, reason);
  }
}

void Core::suspect(int engine, const std::string& reason, bool in_copy) {
  Engine& failed = engines_[engine];
  if (!setup_.job.recovery) {
    fail(reason);
  } else if (failed.health() != Health::suspect) {
    engines_.set(failed, Health::suspect);
    // The rank that fails first has the cause, and the others only miss it.
    failed.last_failure = reason;
    failed.failed_in_copy = in_copy;
    failed.holds.reset();
    release_engine(engine);
  }
}

void Core::review() {
  Agenda first;
  if (engines_.any({Health::suspect})) {
    // An update also fails when the trainer hangs, and no engine must pay for that.
    first = {Stage::roll_call, Stage::judge, stage_};
  } else if (engines_.any({Health::due}) || !engines_.any({Health::verified, Health::serving})) {
    first = second_round(stage_);
  }
  agenda_.insert(agenda_.begin(), first.begin(), first.end());
}

// A depot whose own engine has no part in the update would otherwise never be missed.
void Core::call_depots() {
  for (int device = 0; device < placement().engine_devices; ++device) {
    const auto depot = itineraries_.depot_of(device);
    if (depot && engine_on(device).is_suspect() && waits_.find({PeerRole::worker, *depot}) == nullptr) {
      ask({PeerRole::worker, *depot}, Status{}, worker_limit());
    }
  }
}

void Core::judge() {
  std::vector<int> starved;
  for (int device = 0; device < placement().engine_devices; ++device) {
    if (const Engine& engine = engine_on(device);
        engine.is_suspect() && engine.failed_in_copy && itineraries_.has_route(device)) {
      starved.push_back(device);
    }
  }
  itineraries_.on_failed(starved);
  for (int index = 0; index < placement().engines() && stage_ == Stage::judge; ++index) {
    Engine& engine = engines_[index];
    if (!engine.is_suspect()) {
      continue;
    }
    const bool excused =
        engine.failed_in_copy && std::ranges::any_of(placement().workers_of(index), [&](int worker) {
          return itineraries_.may_blame_relays(worker);
        });
    RecoveryRecord record{
        Remedy::retry, {PeerRole::engine, index}, installing(), engine.last_failure, excused};
    engine.was_let_down = engine.was_let_down || excused;
    if (!excused && placement().servers && std::exchange(engine.was_let_down, false)) {
      // A server that was left within an update fails all later ones.
      record.remedy = Remedy::restart;
      record.excused = true;
      effects_.emplace_back(std::move(record));
      stop_engine(index, /*with_workers=*/false);
    } else if (excused || ++engine.failed_updates <= setup_.job.recovery->update_retries) {
      if (std::exchange(engine.shadow, Shadow::empty) != Shadow::failed) {
        engines_.set(engine, Health::due);
      }
      effects_.emplace_back(std::move(record));
    } else {
      replace_engine(index, engine.last_failure, /*with_workers=*/false);
    }
  }
}

void Core::do_without_republish(int rank, const std::string& why) {
  if (!engines_.any({Health::verified, Health::serving})) {
    lose({PeerRole::trainer, rank},
         fmt::format("no engine holds version {}, and trainer {} cannot publish it again: {}", installing(),
                     rank, why));
    return;
  }
  // The others sit this version out, which costs less than a roll-back.
  for (Engine& engine : engines_) {
    if (engine.health() == Health::due) {
      engines_.set(engine, Health::stale);
    }
  }
  agenda_.erase(agenda_.begin(), std::ranges::find(agenda_, Stage::sleep_trainers));
}

// Returns false if the job cannot go on.
bool Core::spend_restart(int index, const std::string& reason) {
  const job::Recovery& policy = *setup_.job.recovery;
  Engine& engine = engines_[index];
  if (!engine.is_retiring() && !engine.restarts.spend(step(), policy.max_restarts)) {
    engines_.set(engine, Standing::retiring);
  }
  effects_.emplace_back(RecoveryRecord{engine.is_retiring() ? Remedy::retire : Remedy::restart,
                                       {PeerRole::engine, index},
                                       installing(),
                                       reason});
  if (!needs_engines() || engines_.counted_on() >= policy.min_engines) {
    return true;
  }
  engines_.set(engine, Health::retired);
  stop(
      fmt::format("engine {} is retired after {} restarts (recovery.max_restarts), which leaves {} of the {} "
                  "that recovery.min_engines asks for. Its last failure: {}",
                  index, policy.max_restarts, engines_.counted_on(), policy.min_engines, reason));
  return false;
}

void Core::replace_engine(int index, const std::string& reason, bool with_workers) {
  Engine& engine = engines_[index];
  // The tokens that it gave are kept, and belong in the log before its loss.
  if (rollouts_) {
    rollouts_->record_rows(index);
    pass_on_records();
  }
  if (engine.is({Health::stopping, Health::retired}) ? with_workers : spend_restart(index, reason)) {
    stop_engine(index, with_workers);
  }
}

void Core::stop_engine(int index, bool with_workers) {
  Engine& engine = engines_[index];
  engines_.set(engine, Health::stopping);
  engine.holds.reset();
  engine.failed_updates = 0;
  // A worker's peers keep what they know of it, so the ranks of an engine get new workers all together.
  engine.lost_workers = engine.lost_workers || with_workers;
  if (with_workers) {
    engine.catch_up.reset();
  }
  release_engine(index);
  for (const int device : placement().workers_of(index)) {
    const Peer worker{PeerRole::worker, device};
    waits_.end(worker);
    background_.end(worker);
    if (engine.lost_workers) {
      dismiss(worker, waits_for_stops());
    } else {
      itineraries_.doubt(device);
      call(waits_for_stops(), worker, StopEngine{}, errand("to stop its engine", worker_limit()));
    }
  }
  // It may have had no worker.
  end_stop(index);
}

void Core::replace_task(const std::string& reason) {
  const int limit = setup_.job.recovery->max_restarts;
  streams_.end_all(kTask);
  if (rollouts_) {
    rollouts_->on_task_lost();
  }
  if (task_restarts_.spend(step(), limit)) {
    effects_.emplace_back(RecoveryRecord{Remedy::restart, kTask, version_, reason});
    dismiss(kTask, background_);
  } else {
    stop_soon(
        fmt::format("the task process has had its {} restarts (recovery.max_restarts). Its last failure: {}",
                    limit, reason));
  }
}

void Core::replace_trainer(Peer lost, const std::string& reason) {
  const int limit = setup_.job.recovery->max_restarts;
  if (engines_.counted_on() < setup_.job.recovery->min_engines) {
    fail("too few engines are left for a restart. The last failure: " + reason);
  } else if (trainer_restarts_.spend(step(), limit)) {
    roll_back(lost, reason);
  } else {
    fail(fmt::format("the trainer has had its {} restarts (recovery.max_restarts). The last failure: {}",
                     limit, reason));
  }
}

void Core::roll_back(Peer lost, const std::string& reason) {
  effects_.emplace_back(RecoveryRecord{Remedy::roll_back, lost, checkpoint_.version, reason});
  stage_ = Stage::dismiss;
  agenda_ = opening();
  trainer_life_ = ++last_life_;
  if (rollouts_) {
    rollouts_->cancel_chores();
    send_cancellation();
  }
  rollouts_.reset();
  streams_ = {};
  next_checkpoint_.reset();
  lost_last_checkpoint_.reset();
  savers_ = 0;
  mirrors_hold_served_ = false;
  itineraries_.on_commit();
  trainers_ = Trainers(placement().trainers);
  waits_ = {};
  background_.end_all_but(PeerRole::task);
  for (Engine& engine : engines_) {
    engines_.reset(engine);
  }
  for (int device = 0; device < placement().devices; ++device) {
    dismiss({PeerRole::worker, device}, waits_);
  }
}

}  // namespace baton::core
