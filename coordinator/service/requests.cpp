#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>

#include "coordinator/service/service.hpp"
#include "protocol/network.hpp"
#include "protocol/servers.hpp"

namespace baton::service {
namespace {

using namespace core;
using namespace protocol;

constexpr std::int32_t kLastVersion = std::numeric_limits<std::int32_t>::max() - 1;

std::string join(const std::set<Tag>& tags) {
  std::vector<std::string_view> names;
  std::ranges::transform(tags, std::back_inserter(names), name_of<Tag>);
  return fmt::to_string(fmt::join(names, " and "));
}

/// Equal for equal commands, and nothing for any other message.
std::optional<std::string> describe(const Message& request) {
  if (const auto* pause = std::get_if<PauseGeneration>(&request)) {
    return fmt::format("pause_generation{} for version {}", pause->abort ? " with abort" : "",
                       pause->version);
  }
  if (const auto* update = std::get_if<UpdateWeights>(&request)) {
    return fmt::format("update_weights for version {}", update->version);
  }
  if (const auto* resume = std::get_if<ContinueGeneration>(&request)) {
    return fmt::format("continue_generation for version {}", resume->version);
  }
  if (const auto* sleep = std::get_if<Sleep>(&request)) {
    return fmt::format("sleep of {}{} for version {}", join({sleep->tags.begin(), sleep->tags.end()}),
                       sleep->keep_weights ? " with keep_weights" : "", sleep->version);
  }
  if (const auto* wake = std::get_if<WakeUp>(&request)) {
    return fmt::format("wake_up of {} for version {}", join({wake->tags.begin(), wake->tags.end()}),
                       wake->version);
  }
  return std::nullopt;
}

std::optional<std::string> obstacle_in(const std::vector<Tag>& tags) {
  if (tags.empty() || std::ranges::count(tags, Tag::optimizer) > 0) {
    return "give an engine's tags: weights, kv_cache or both";
  }
  return std::nullopt;
}

bool loses_weights_in_sleep(const Setup& setup) {
  const auto& server = setup.job.engine.server;
  return server && server->kind == "sglang" && !server->url && setup.hardware.on_gpus &&
         std::ranges::count(to_arguments(server->options), "--enable-weights-cpu-backup") == 0;
}

}  // namespace

void Service::on_request(int rank, RequestId id, Message request) {
  const Peer peer{PeerRole::trainer, rank};
  const Presence presence = trainers_[rank].presence;
  const auto refuse = [&](std::string reason) {
    answer(peer, id, Error{ErrorCode::refused, std::move(reason)});
  };
  if (ending_.failure) {
    answer(peer, id, Error{ErrorCode::failed, *ending_.failure});
    return;
  }
  if (presence == Presence::joined && launches_trainer()) {
    waits_.end(peer);
  }
  if (std::holds_alternative<Status>(request)) {
    answer(peer, id, status());
  } else if (std::holds_alternative<Hello>(request) &&
             (presence == Presence::absent || !launches_trainer())) {
    on_hello(rank, id);
  } else if (presence != Presence::joined) {
    refuse(fmt::format("trainer {} {}", rank,
                       presence == Presence::greeting ? "has yet to be welcomed" : "has left"));
  } else if (std::holds_alternative<Leave>(request)) {
    answer(peer, id, Ok{});
    part_with(rank, Presence::left);
  } else if (auto* generate = std::get_if<Generate>(&request)) {
    admit(rank, id, std::move(*generate));
  } else if (describe(request)) {
    gather(rank, id, std::move(request));
  } else {
    refuse(fmt::format("baton serve does not serve '{}'", type_of(request)));
  }
}

void Service::on_hello(int rank, RequestId id) {
  // The ids of a predecessor's requests would mean others to this one.
  part_with(rank, Presence::greeting);
  trainers_[rank].hello = id;
  // A server that is starting measures its device, and fills its share of it.
  if (is_ready_) {
    welcome(rank);
  }
}

void Service::welcome(int rank) {
  if (!welcomed_.insert(rank).second) {
    welcomed_ = {rank};
    ++trainer_life_;
  }
  const int device = placement().device_of(rank);
  Welcome welcome = welcome_for(setup_, device, Version{0}, trainer_life_);
  const auto* update = running<UpdateWeights>();
  const auto taken = update != nullptr ? update->version : newest_;
  welcome.version = taken ? next(*taken) : Version{0};
  welcome.worker = local_endpoint(setup_.sockets, device);
  welcome.stop_tokens = setup_.sampling.stop_tokens;
  trainers_[rank].presence = Presence::joined;
  answer({PeerRole::trainer, rank}, trainers_[rank].hello, std::move(welcome));
}

void Service::on_trainer_exit(int rank, const Exited& exited) {
  const Trainer trainer = trainers_[rank];
  part_with(rank, Presence::exited);
  if (!exited.clean || trainer.presence != Presence::left || !trainer.last_words.empty()) {
    const bool forgot = exited.clean && trainer.last_words.empty();
    fail(fmt::format("trainer {} {}{}", rank, exited.how,
                     forgot ? " without sending leave" : trainer.last_words));
  }
}

void Service::part_with(int rank, Presence presence) {
  const bool was_there = std::exchange(trainers_[rank].presence, presence) == Presence::joined;
  waits_.end({PeerRole::trainer, rank});
  std::erase_if(generations_, [&](const Generation& generation) { return generation.trainer == rank; });
  if (running_) {
    running_->askers.erase(rank);
  }
  if (gathering_ && was_there) {
    gathering_->askers.erase(rank);
    answer_all(gathering_, Error{ErrorCode::refused, fmt::format("trainer {} has left", rank)});
  }
}

void Service::gather(int rank, RequestId id, Message request) {
  Obstacle obstacle;
  for (const auto* command : {&running_, &gathering_}) {
    if (*command && (*command)->askers.contains(rank)) {
      obstacle = fmt::format("trainer {} is still waiting for the reply to its {}", rank,
                             type_of((*command)->request));
    }
  }
  if (!obstacle && gathering_ && describe(request) != describe(gathering_->request)) {
    obstacle = fmt::format("trainer {} sent {}, and trainer {} sent {}. All ranks must send the same",
                           gathering_->askers.begin()->first, *describe(gathering_->request), rank,
                           *describe(request));
    answer_all(gathering_, Error{ErrorCode::refused, *obstacle});
  }
  for (int other = 0; other < placement().trainers && launches_trainer() && !obstacle; ++other) {
    if (trainers_[other].presence >= Presence::left) {
      obstacle = fmt::format("trainer {} has left", other);
    }
  }
  if (obstacle) {
    answer({PeerRole::trainer, rank}, id, Error{ErrorCode::refused, *obstacle});
    return;
  }
  if (!gathering_) {
    gathering_ = Command{std::move(request)};
  }
  gathering_->askers.emplace(rank, id);
}

void Service::answer_all(std::optional<Command>& command, const Message& reply) {
  if (const auto ended = std::exchange(command, std::nullopt)) {
    for (const auto& [rank, id] : ended->askers) {
      answer({PeerRole::trainer, rank}, id, reply);
    }
  }
}

// A trainer that the service started always owes it something. Any other only owes its part in a command.
void Service::watch_trainers() {
  for (int rank = 0; rank < placement().trainers && is_ready_; ++rank) {
    const Peer peer{PeerRole::trainer, rank};
    const Trainer& trainer = trainers_[rank];
    const bool is_missed = gathering_ && !gathering_->askers.contains(rank);
    const bool is_served = (gathering_ && !is_missed) || (running_ && running_->askers.contains(rank)) ||
                           std::ranges::count(generations_, rank, &Generation::trainer) > 0;
    Wait wait{"to send its next request", {setup_.job.trainer.timeout, "trainer.timeout"}};
    if (!launches_trainer() || trainer.presence == Presence::joined) {
      wait.purpose = is_missed ? fmt::format("to send {} too", *describe(gathering_->request)) : wait.purpose;
    } else if (trainer.presence == Presence::absent) {
      wait = {"to connect", startup_limit()};
    } else {
      wait.purpose = "to exit";
    }
    const Wait* current = waits_.find(peer);
    if (!is_missed && (is_served || !launches_trainer() || trainer.presence == Presence::exited)) {
      waits_.end(peer);
    } else if (current == nullptr || (current->purpose != wait.purpose && trainer.last_words.empty())) {
      waits_.begin(peer, std::move(wait), now_);
    }
  }
}

void Service::on_trainer_overdue(const std::string& reason) {
  launches_trainer() ? fail(reason) : answer_all(gathering_, Error{ErrorCode::failed, reason});
}

Service::Obstacle Service::obstacle_to(const Message& command) const {
  if (const auto* update = std::get_if<UpdateWeights>(&command)) {
    const Version least = newest_.value_or(Version{0});
    if (update->version < least || update->version > Version{kLastVersion}) {
      return fmt::format("version {} is out of order. Give one from {} to {}", update->version, least,
                         kLastVersion);
    }
    if (!is_paused_) {
      return "update_weights needs pause_generation first";
    }
    if (asleep_.contains(Tag::weights)) {
      return "update_weights needs the weights awake. Send wake_up first";
    }
  } else if (const auto* resume = std::get_if<ContinueGeneration>(&command)) {
    if (!held()) {
      return why_no_weights_;
    }
    if (*held() != resume->version) {
      return fmt::format("the engines hold version {}, not {}", *held(), resume->version);
    }
    if (!asleep_.empty()) {
      return fmt::format("continue_generation needs {} awake. Send wake_up first", join(asleep_));
    }
  } else if (const auto* sleep = std::get_if<Sleep>(&command)) {
    if (sleep->keep_weights && std::ranges::count(sleep->tags, Tag::weights) > 0 &&
        loses_weights_in_sleep(setup_)) {
      return "SGLang keeps its weights through a sleep only with enable_weights_cpu_backup in engine.options";
    }
    return obstacle_in(sleep->tags);
  } else if (const auto* wake = std::get_if<WakeUp>(&command)) {
    return obstacle_in(wake->tags);
  }
  return std::nullopt;
}

Service::Obstacle Service::obstacle_to_generation() const {
  if (is_open_) {
    return std::nullopt;
  }
  if (!held()) {
    return "the gate is shut: " + why_no_weights_;
  }
  return asleep_.empty() ? "the gate is shut: generation is paused until continue_generation"
                         : fmt::format("the gate is shut: it needs wake_up of {}, and continue_generation",
                                       join(asleep_));
}

ServiceStatus Service::status() const {
  ServiceStatus status{.gate_open = is_open_,
                       .version = held(),
                       .asleep = {asleep_.begin(), asleep_.end()},
                       .obstacle = obstacle_to_generation()};
  for (const auto& [peer, wait] : waits_.all()) {
    status.phase = status.phase ? status.phase : wait.phase;
  }
  std::ranges::transform(engines_, std::back_inserter(status.engines), state_of, &Engine::health);
  return status;
}

}  // namespace baton::service
