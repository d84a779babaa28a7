#include <fmt/core.h>

#include "coordinator/core/core.hpp"

namespace baton::core {

using namespace protocol;

void Core::plan_checkpoint(bool out_of_turn) {
  const job::Schedule& schedule = setup_.job.schedule;
  const int done = format_as(served());
  if (next_checkpoint_ || lost_last_checkpoint_ || served() <= checkpoint_.version) {
    return;
  }
  const bool regular = done % schedule.checkpoint_every == 0;
  if (trainers_.save_checkpoints()) {
    if (out_of_turn || regular || done == schedule.steps) {
      next_checkpoint_ = {.version = served(), .digests = digests_.committed()};
      rollouts_->carry_into(*next_checkpoint_);
    }
  } else if (regular && !std::exchange(warned_of_no_checkpoints_, true)) {
    effects_.emplace_back(
        Alarm{done, "no_checkpoints",
              "the trainer has attached nothing to save, so a restart goes back to version 0."});
  }
}

// It waits for next_batch, so that what a loop does after publish, such as a scheduler's step, is saved too.
void Core::begin_checkpoint() {
  for (int rank = 0; rank < placement().trainers; ++rank) {
    if (!trainers_.is_holding(rank) || waits_.find({PeerRole::trainer, rank}) != nullptr) {
      return;
    }
  }
  const Version version = next_checkpoint_->version;
  effects_.emplace_back(CheckpointBegun{version});
  strike_victims(Phase::checkpoint, version);
  for (; savers_ < placement().trainers; ++savers_) {
    const Peer trainer{PeerRole::trainer, savers_};
    call(background_, trainer, SaveCheckpoint{version, checkpoint_folder(setup_.job, version)},
         {fmt::format("in phase checkpoint of version {}", version), trainer_limit()});
    arm(background_, trainer, Phase::checkpoint, version);
  }
}

void Core::on_checkpoint_reply(int rank, const Message& reply) {
  const auto* saved = std::get_if<CheckpointSaved>(&reply);
  if (saved == nullptr) {
    const std::string reason = fmt::format("trainer {} failed in phase checkpoint of version {}: {}", rank,
                                           next_checkpoint_->version, failure_in(reply));
    if (!std::holds_alternative<Error>(reply)) {
      lose({PeerRole::trainer, rank}, reason);
    } else if (step() <= setup_.job.schedule.steps || ending_.failure) {
      // A restart would not empty a full disk.
      fail(reason);
    } else {
      // The model needs far less room, and is what the job was for.
      lost_last_checkpoint_ = reason;
      next_checkpoint_.reset();
      savers_ = 0;
      for (int saver = 0; saver < placement().trainers; ++saver) {
        background_.end({PeerRole::trainer, saver});
      }
    }
    return;
  }
  std::ranges::copy(saved->files, std::back_inserter(next_checkpoint_->files));
  if (--savers_ == 0) {
    checkpoint_ = *std::exchange(next_checkpoint_, std::nullopt);
    effects_.emplace_back(checkpoint_);
  }
}

void Core::stop_soon(std::string reason) {
  if (is_mid_step()) {
    ending_.failure = ending_.failure.value_or(std::move(reason));
    streams_.end_all(kTask);
    rollouts_->halt();
  } else {
    stop(std::move(reason));
  }
}

// Ends the job, after a checkpoint if the trainer holds a step that has none.
void Core::stop(std::string reason) {
  if (winding_down_ || stage_ == Stage::halt) {
    return;
  }
  if (trainers_.are_between_steps()) {
    plan_checkpoint(/*out_of_turn=*/true);
  }
  if (!next_checkpoint_) {
    fail(std::move(reason));
    return;
  }
  ending_.failure = std::move(reason);
  winding_down_ = true;
  // A trainer still owes its answer to the stage that is left.
  stage_ = Stage::wind_down;
  agenda_ = {Stage::await_trainers, Stage::stop};
  waits_.end_all_but(PeerRole::trainer);
  background_.end_all_but(PeerRole::trainer);
  streams_ = {};
}

void Core::fail(std::string reason) {
  if (stage_ == Stage::halt) {
    return;
  }
  ending_.failure =
      ending_.failure && stage_ != Stage::stop
          ? fmt::format("{}, and its last checkpoint was not saved: {}", *ending_.failure, reason)
          : std::move(reason);
  stage_ = Stage::halt;
  agenda_.clear();
  waits_ = {};
  background_ = {};
  streams_ = {};
  next_checkpoint_.reset();
  // Who sends a signal wants neither to wait nor to read a trainer's traceback.
  for (int rank = 0; rank < placement().trainers && !ending_.signal; ++rank) {
    if (trainers_.is_holding(rank)) {
      answer_trainer(rank, Error{ErrorCode::failed, *ending_.failure});
      waits_.begin({PeerRole::trainer, rank}, errand("to exit", kHaltLimit), now_);
    }
  }
}

void Core::end() {
  ended_ = true;
  if (lost_last_checkpoint_ && !ending_.failure) {
    ending_.failure = fmt::format("the model is saved in {}, but {}", final_model_folder(setup_.job).string(),
                                  *lost_last_checkpoint_);
  }
  if (!ending_.signal) {
    for (const Fault& fault : faults_.unfired()) {
      effects_.emplace_back(UnfiredFault{fault});
    }
  }
  ending_.checkpoint = checkpoint_.version;
  effects_.emplace_back(ending_);
}

}  // namespace baton::core
