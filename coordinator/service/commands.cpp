#include <fmt/core.h>

#include "coordinator/service/service.hpp"

namespace baton::service {

using namespace core;
using namespace protocol;

void Service::begin_command() {
  if (const Obstacle obstacle = obstacle_to(gathering_->request)) {
    answer_all(gathering_, Error{ErrorCode::refused, *obstacle});
    return;
  }
  running_ = std::exchange(gathering_, std::nullopt);
  if (const auto* pause = running<PauseGeneration>()) {
    set_gate(false);
    is_paused_ = true;
    for (Generation& generation : generations_) {
      for (Generation::Share& share : generation.shares) {
        share.is_aborted = share.is_aborted || pause->abort;
      }
    }
  } else if (const auto* update = running<UpdateWeights>()) {
    why_no_weights_ = "an update is under way";
    // A version's number must go on meaning the same weights.
    digests_.expect(update->version == newest_ ? digests_.committed() : Digests::ByRank());
  } else if (const auto* sleep = running<Sleep>()) {
    set_gate(false);
    if (std::ranges::count(sleep->tags, Tag::weights) > 0 && !asleep_.contains(Tag::weights) &&
        !sleep->keep_weights) {
      why_no_weights_ = "a sleep discarded the weights, and no update_weights has followed";
      std::ranges::for_each(engines_, [](Engine& engine) { engine.holds.reset(); });
    }
    asleep_.insert(sleep->tags.begin(), sleep->tags.end());
  } else if (const auto* wake = running<WakeUp>()) {
    std::ranges::for_each(wake->tags, [this](Tag tag) { asleep_.erase(tag); });
  } else {
    is_paused_ = false;
  }
  for (Engine& engine : engines_) {
    if (engine.is_up()) {
      enlist(engine);
    }
  }
}

void Service::enlist(Engine& engine) {
  if (running<UpdateWeights>() != nullptr) {
    engine.failed_updates = 0;
    plan_update(engine);
  } else if (const auto* resume = running<ContinueGeneration>()) {
    if (engine.health != Health::verified) {
      return;
    }
    if (engine.asleep.contains(Tag::kv_cache)) {
      engine.errands.emplace_back(WakeUp{resume->version, {Tag::kv_cache}});
    }
    engine.errands.emplace_back(*resume);
  } else {
    if (!is_open_) {
      engine.health = engine.holds ? Health::verified : Health::stale;
    }
    engine.errands.push_back(running_->request);
  }
}

// A replacement is asleep, and neither it nor an engine that has failed is paused.
void Service::plan_update(Engine& engine) {
  const Version version = running<UpdateWeights>()->version;
  engine.health = Health::updating;
  engine.holds.reset();
  if (engine.asleep.contains(Tag::weights)) {
    engine.errands.emplace_back(WakeUp{version, {Tag::weights}});
  }
  if (!engine.is_paused || engine.asleep.contains(Tag::weights)) {
    engine.errands.emplace_back(PauseGeneration{version});
  }
  engine.errands.emplace_back(UpdateWeights{version});
}

void Service::advance(int index) {
  Engine& engine = engines_[index];
  if (engine.awaits_launch && has_room_to_start()) {
    relaunch(index);
  }
  if (!running_ || !engine.is_up() || awaits(index)) {
    return;
  }
  if (std::exchange(engine.has_sent_errand, false)) {
    end_errand(index);
  }
  if (running<UpdateWeights>() != nullptr && engine.health == Health::stale &&
      !running_->given_up.contains(index)) {
    enlist(engine);
  }
  if (engine.errands.empty() || ending_.failure) {
    return;
  }
  engine.has_sent_errand = true;
  for (const int worker : placement().workers_of(index)) {
    call(waits_, worker, engine.errands.front(), worker_limit(),
         fmt::format("to answer {}", type_of(engine.errands.front())));
  }
  if (const auto* resume = std::get_if<ContinueGeneration>(&engine.errands.front())) {
    for (Generation& generation : generations_) {
      for (Generation::Share& share : generation.shares) {
        share.versions.insert(resume->version);
      }
    }
  }
}

void Service::on_errand_reply(int worker, const Wait& wait, const Message& reply) {
  Engine& engine = engines_[placement().engine_on(worker)];
  // The rank that fails first has the cause, and the others only miss it.
  if (engine.health == Health::suspect) {
    return;
  }
  const Message& errand = engine.errands.front();
  const bool is_update = std::holds_alternative<UpdateWeights>(errand);
  if (const auto* updated = std::get_if<Updated>(&reply); updated != nullptr && is_update) {
    accept_update(worker, *updated);
    return;
  }
  if (std::holds_alternative<Ok>(reply) && !is_update) {
    return;
  }
  const auto* error = std::get_if<Error>(&reply);
  // A worker's own failures already name it and the phase.
  const std::string reason =
      error != nullptr && error->code == ErrorCode::failed
          ? error->message
          : fmt::format("worker {} failed {}: {}", worker, type_of(errand), failure_in(reply));
  // After a failed sleep or wake, only a restart makes it certain what memory the engine holds.
  if (!setup_.job.recovery || std::holds_alternative<PauseGeneration>(errand) ||
      std::holds_alternative<Sleep>(errand) || std::holds_alternative<WakeUp>(errand)) {
    lose({PeerRole::engine, worker}, reason);
    return;
  }
  engine.health = Health::suspect;
  engine.holds.reset();
  engine.is_paused = false;
  engine.last_failure = reason;
  // A copy that fails leaves a server with an open update, whoever was the cause.
  engine.may_be_sound = wait.phase == Phase::verify || (wait.phase == Phase::copy && !placement().servers);
  // If its process has died, word of that comes before this answer.
  engine.errands = {Status{}};
  engine.has_sent_errand = false;
}

void Service::accept_update(int worker, const Updated& updated) {
  const Version version = running<UpdateWeights>()->version;
  effects_.emplace_back(UpdateRecord{placement().engine_on(worker), worker, version, updated});
  if (placement().engine_rank_on(worker) == 0) {
    running_->updated = updated;
  }
  if (updated.digest && !running_->rejection) {
    running_->rejection =
        digests_.is_expected(worker, *updated.digest)
            ? digests_.accept(worker, *updated.digest)
            : fmt::format("other weights were installed as version {} before. Give these a higher one",
                          version);
  }
}

void Service::end_errand(int index) {
  Engine& engine = engines_[index];
  const Message errand = std::move(engine.errands.front());
  engine.errands.pop_front();
  if (std::holds_alternative<Status>(errand)) {
    judge(index);
  } else if (const auto* update = std::get_if<UpdateWeights>(&errand)) {
    engine.health = Health::verified;
    engine.holds = update->version;
  } else if (const auto* sleep = std::get_if<Sleep>(&errand)) {
    engine.asleep.insert(sleep->tags.begin(), sleep->tags.end());
  } else if (const auto* wake = std::get_if<WakeUp>(&errand)) {
    std::ranges::for_each(wake->tags, [&](Tag tag) { engine.asleep.erase(tag); });
    // Waking may set a server running.
    engine.is_paused = false;
  } else {
    engine.is_paused = std::holds_alternative<PauseGeneration>(errand);
    engine.health = engine.is_paused ? engine.health : Health::serving;
  }
}

void Service::judge(int index) {
  Engine& engine = engines_[index];
  // A trainer hands over its weights only while it waits in update_weights.
  if (const auto* update = running<UpdateWeights>();
      update != nullptr && std::ssize(running_->askers) == placement().trainers &&
      ++engine.failed_updates <= setup_.job.recovery->update_retries) {
    effects_.emplace_back(
        RecoveryRecord{Remedy::retry, {PeerRole::engine, index}, update->version, engine.last_failure});
    plan_update(engine);
    return;
  }
  running_->given_up.insert(index);
  running_->last_failure = engine.last_failure;
  engine.health = Health::stale;
  take_back(index);
  if (!engine.may_be_sound) {
    replace(index, std::string(engine.last_failure), /*with_workers=*/false);
  }
}

bool Service::command_is_over() const {
  for (int index = 0; index < placement().engines(); ++index) {
    const Engine& engine = engines_[index];
    const bool is_on_its_way = engine.is({Health::stopping, Health::starting});
    // An update waits for a replacement only if no other engine has the version.
    const bool is_needed = running<UpdateWeights>() != nullptr && is_on_its_way && !held() &&
                           running_->given_up.empty() && std::ssize(running_->askers) == placement().trainers;
    // A server holds all its memory while it starts.
    const bool holds_memory = running<Sleep>() != nullptr && is_on_its_way && !engine.awaits_launch &&
                              (engine.health == Health::stopping || placement().servers);
    if (!engine.errands.empty() || is_needed || holds_memory) {
      return false;
    }
  }
  return true;
}

Message Service::conclude_command() {
  const auto* update = running<UpdateWeights>();
  if (update == nullptr && running<ContinueGeneration>() == nullptr) {
    // An engine that was lost in a pause generates no more, which is all that was asked.
    const bool must_keep = running<Sleep>() != nullptr && running<Sleep>()->keep_weights;
    const bool is_done = !running_->last_failure || running<PauseGeneration>() != nullptr ||
                         (must_keep ? held().has_value() : std::ranges::any_of(engines_, &Engine::is_up));
    return is_done ? Message(Ok{}) : Error{ErrorCode::failed, why_no_weights_};
  }
  if (running_->rejection || !held()) {
    const std::string reason =
        running_->rejection.value_or(running_->last_failure.value_or("the trainer has left"));
    for (Engine& engine : engines_) {
      engine.health = engine.is_up() ? Health::stale : engine.health;
      engine.holds.reset();
    }
    why_no_weights_ = "no update has succeeded since this failure: " + reason;
    if (!setup_.job.recovery) {
      fail(reason);
    }
    return Error{ErrorCode::failed, reason};
  }
  Message reply = Ok{};
  if (update != nullptr) {
    newest_ = update->version;
    ++updates_;
    digests_.commit();
    reply = running_->updated;
  } else {
    set_gate(true);
  }
  // Another engine has passed on the same weights, so the trainer is not the cause.
  for (const int index : std::set(running_->given_up)) {
    if (engines_[index].is_up() && engines_[index].may_be_sound && !ending_.failure) {
      replace(index, std::string(engines_[index].last_failure), /*with_workers=*/false);
    }
  }
  return reply;
}

}  // namespace baton::service
