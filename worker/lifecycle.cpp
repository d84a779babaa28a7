#include "worker/lifecycle.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::worker {
namespace {

using namespace protocol;

std::string awaited_in(Action action, const LifecycleSettings& settings) {
  return is_the_workers_own(action) ? fmt::format("its own {} step", name_of(action))
                                    : fmt::format("engine {} to answer {}", settings.worker, name_of(action));
}

bool names(const std::vector<Tag>& tags, Tag tag) { return std::ranges::find(tags, tag) != tags.end(); }

std::optional<Blow> blow_to_engine(const Fault& fault) {
  if (fault.victim() == PeerRole::engine && fault.action == FaultAction::crash) {
    return Blow::kill;
  }
  if (fault.victim() == PeerRole::engine && fault.action == FaultAction::hang) {
    return Blow::freeze;
  }
  return std::nullopt;
}

constexpr std::string_view kNoOptimizer = "an engine's tags are weights and kv_cache";

}  // namespace

Lifecycle::Lifecycle(LifecycleSettings settings)
    : settings_(std::move(settings)), gate_(settings_.rules, settings_.asleep) {}

Effects Lifecycle::handle(Instant now, Event event) {
  now_ = now;
  std::visit([this](auto& alternative) { on(std::move(alternative)); }, event);
  return std::exchange(effects_, {});
}

std::optional<Instant> Lifecycle::next_tick() const {
  if (!running_phase_) {
    return std::nullopt;
  }
  return std::min(phase_start_ + settings_.timeout, delayed_until_.value_or(Instant::max()));
}

void Lifecycle::on(Request request) {
  if (std::holds_alternative<Status>(request.body)) {
    reply(request.id, status());
  } else if (std::holds_alternative<Generate>(request.body) ||
             std::holds_alternative<Logprobs>(request.body)) {
    if (const auto obstacle = gate_.generation_obstacle()) {
      reply(request.id, Error{ErrorCode::refused, *obstacle});
    } else {
      effects_.emplace_back(Admit{std::move(request)});
    }
  } else if (std::holds_alternative<DropShadow>(request.body) && !running_phase_) {
    gate_.drop_shadow();
    reply(request.id, Ok{});
  } else if (auto command = interpret(request); const auto* refusal = std::get_if<std::string>(&command)) {
    reply(request.id, Error{ErrorCode::refused, *refusal});
  } else {
    command_ = std::move(std::get<Command>(command));
    advance();
  }
}

std::variant<Lifecycle::Command, std::string> Lifecycle::interpret(const Request& request) const {
  if (running_phase_) {
    return fmt::format("the worker is busy in phase {}", name_of(*running_phase_));
  }
  if (loss_) {
    return *loss_;
  }
  const Tags asleep = gate_.asleep();
  if (const auto* pause = std::get_if<PauseGeneration>(&request.body)) {
    return Command{request.id, pause->version, pause_steps(pause->abort)};
  }
  if (const auto* update = std::get_if<UpdateWeights>(&request.body)) {
    if (auto obstacle = gate_.update_obstacle()) {
      return *obstacle;
    }
    return Command{request.id, update->version, update_steps(settings_.rules), Updated{}, update->itinerary};
  }
  if (const auto* resume = std::get_if<ContinueGeneration>(&request.body)) {
    if (auto obstacle = gate_.continue_obstacle(resume->version)) {
      return *obstacle;
    }
    if (gate_.in_shadow() == resume->version) {
      return Command{request.id, resume->version, swap_steps()};
    }
    return Command{request.id, resume->version,
                   gate_.is_open() ? Steps{} : continue_steps(settings_.rules, gate_.unchecked())};
  }
  if (const auto* sleep = std::get_if<Sleep>(&request.body)) {
    if (names(sleep->tags, Tag::optimizer)) {
      return std::string(kNoOptimizer);
    }
    if (settings_.rules.shadow) {
      return std::string("an engine with a shadow does not sleep");
    }
    const Tags tags{names(sleep->tags, Tag::weights) && !asleep.weights,
                    names(sleep->tags, Tag::kv_cache) && !asleep.kv_cache};
    return Command{request.id, sleep->version, sleep_steps(tags, sleep->keep_weights && gate_.version())};
  }
  if (const auto* wake = std::get_if<WakeUp>(&request.body)) {
    if (names(wake->tags, Tag::optimizer)) {
      return std::string(kNoOptimizer);
    }
    const Tags tags{names(wake->tags, Tag::weights) && asleep.weights,
                    names(wake->tags, Tag::kv_cache) && asleep.kv_cache};
    return Command{request.id, wake->version, wake_steps(tags)};
  }
  return fmt::format("a worker does not serve '{}'", type_of(request.body));
}

WorkerStatus Lifecycle::status() const {
  WorkerStatus status{gate_.is_open(), gate_.version(), running_phase_};
  if (gate_.asleep().weights) {
    status.asleep.push_back(Tag::weights);
  }
  if (gate_.asleep().kv_cache) {
    status.asleep.push_back(Tag::kv_cache);
  }
  return status;
}

void Lifecycle::on(const StepEnded& ended) {
  if (!running_phase_ || ended.step != step_) {
    return;
  }
  if (ended.outcome.failure) {
    fail(*ended.outcome.failure);
    return;
  }
  const Step step = command_->steps.front();
  command_->steps.pop_front();
  gate_.after(*step.action, command_->version);
  if (auto* updated = std::get_if<Updated>(&command_->reply); updated != nullptr) {
    updated->digest = ended.outcome.digest ? ended.outcome.digest : updated->digest;
    updated->traffic = ended.outcome.traffic ? ended.outcome.traffic : updated->traffic;
    updated->streamed = ended.outcome.streamed ? ended.outcome.streamed : updated->streamed;
  }
  if (step.ends_phase) {
    end_phase(PhaseStatus::ok);
  }
  if (ended.outcome.swapped) {
    notify(*ended.outcome.swapped);
  }
  advance();
}

void Lifecycle::on(const EngineLost& lost) {
  loss_ = fmt::format("engine {} {}", settings_.worker, lost.how);
  const bool was_busy = running_phase_.has_value();
  if (was_busy) {
    abandon(*loss_);
  }
  if (!was_busy || gate_.version()) {
    gate_.fail(*loss_);
  }
}

void Lifecycle::on(const Tick& tick) {
  if (running_phase_ && now_ >= phase_start_ + settings_.timeout) {
    abandon(fmt::format("waited {}s (update.timeout) for {}", to_seconds(settings_.timeout),
                        tick.awaited.value_or(awaited_in(*command_->steps.front().action, settings_))));
  } else if (delayed_until_ && now_ >= *delayed_until_) {
    delayed_until_.reset();
    perform(std::nullopt);
  }
}

void Lifecycle::advance() {
  Steps& steps = command_->steps;
  for (; !steps.empty() && !steps.front().action; steps.pop_front()) {
    notify(PhaseEnded{command_->version, steps.front().phase, PhaseStatus::skipped, 0});
  }
  if (steps.empty()) {
    verify_so_far_ += std::exchange(running_phase_, std::nullopt) ? now_ - phase_start_ : Duration{};
    reply(command_->id, std::move(command_->reply));
    command_.reset();
    return;
  }
  std::optional<Fault> fault;
  if (!running_phase_) {
    running_phase_ = steps.front().phase;
    phase_start_ = now_;
    notify(PhaseStarted{command_->version, *running_phase_});
    fault = take_fault(*running_phase_);
  }
  start_step(fault);
}

std::optional<Fault> Lifecycle::take_fault(Phase phase) {
  const auto found = std::ranges::find_if(settings_.faults, [&](const Fault& fault) {
    return fault.at == phase && fault.worker == settings_.worker && fault.version == command_->version;
  });
  if (found == settings_.faults.end()) {
    return std::nullopt;
  }
  const Fault fault = *found;
  settings_.faults.erase(found);
  notify(FaultFired{fault});
  return fault;
}

void Lifecycle::start_step(const std::optional<Fault>& fault) {
  const Action action = *command_->steps.front().action;
  step_ = StepId{static_cast<std::uint64_t>(step_) + 1};
  gate_.before(action);
  if (!fault) {
    perform(std::nullopt);
  } else if (fault->action == FaultAction::fail) {
    abandon("the job's faults asked for this failure");
  } else if (const auto blow = blow_to_engine(*fault)) {
    effects_.emplace_back(StrikeEngine{*blow});
    perform(std::nullopt);
  } else if (fault->action == FaultAction::crash) {
    effects_.emplace_back(Crash{});
  } else if (fault->action == FaultAction::delay && action != Action::copy) {
    delayed_until_ = now_ + from_seconds(fault->seconds);
  } else if (fault->action != FaultAction::hang) {
    perform(fault);
  }
}

void Lifecycle::perform(const std::optional<Fault>& sabotage) {
  effects_.emplace_back(Perform{step_, *command_->steps.front().action, command_->version, sabotage,
                                command_->itinerary, gate_.arena()});
}

void Lifecycle::end_phase(PhaseStatus status) {
  const Phase phase = *std::exchange(running_phase_, std::nullopt);
  const Duration earlier = phase == Phase::verify ? std::exchange(verify_so_far_, {}) : Duration{};
  notify(PhaseEnded{command_->version, phase, status, to_seconds(earlier + now_ - phase_start_)});
}

void Lifecycle::abandon(const std::string& reason) {
  effects_.emplace_back(Abandon{reason});
  fail(reason);
}

void Lifecycle::fail(const std::string& reason) {
  const std::string message = fmt::format("worker {} failed in phase {} of version {}: {}", settings_.worker,
                                          name_of(*running_phase_), command_->version, reason);
  gate_.fail_in(*command_->steps.front().action, message);
  end_phase(PhaseStatus::failed);
  reply(command_->id, Error{ErrorCode::failed, message});
  command_.reset();
  delayed_until_.reset();
  verify_so_far_ = {};
}

void Lifecycle::reply(RequestId id, Message body) {
  effects_.emplace_back(Report{Envelope::reply(id, std::move(body))});
}

void Lifecycle::notify(Message body) { effects_.emplace_back(Report{Envelope::notice(std::move(body))}); }

}  // namespace baton::worker
