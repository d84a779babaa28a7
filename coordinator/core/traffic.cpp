#include <fmt/core.h>

#include "coordinator/core/core.hpp"
#include "coordinator/core/schedule.hpp"

namespace baton::core {

using namespace protocol;

namespace {

/// The task process replaces a reward's process that it had to kill.
constexpr Duration kTimeForANewProcess = std::chrono::seconds(10);

/// The phase that faults know a request by.
std::optional<Phase> phase_for(const Message& request) {
  if (std::holds_alternative<TakePrompts>(request)) {
    return Phase::take_prompts;
  }
  if (std::holds_alternative<Generate>(request)) {
    return Phase::generate;
  }
  return std::holds_alternative<Score>(request) ? std::optional(Phase::score) : std::nullopt;
}

Limit limit_for(const Message& request, const job::Job& job) {
  if (const auto* score = std::get_if<Score>(&request)) {
    const auto calls = std::ssize(score->samples) * job.reward.functions + (job.rollout.filter ? 1 : 0);
    return {job.reward.timeout * calls + kGrace + kTimeForANewProcess, "reward.timeout for each sample"};
  }
  if (std::holds_alternative<TakeTurn>(request)) {
    return {job.rollout.timeout + kGrace + kTimeForANewProcess, "rollout.timeout and a margin"};
  }
  return {job.rollout.timeout, "rollout.timeout"};
}

std::string row_in(const Message& request) {
  if (const auto* score = std::get_if<Score>(&request)) {
    return fmt::format(" (row {})", score->samples.front().row);
  }
  const auto* turn = std::get_if<TakeTurn>(&request);
  return turn != nullptr ? fmt::format(" (row {})", turn->sample.row) : "";
}

}  // namespace

void Core::dispatch_rollouts() {
  if (!rollouts_ || winding_down_ || stage_ == Stage::halt) {
    return;
  }
  for (const Order& order :
       rollouts_->orders_for_engines(open_engines(), std::max(1, engines_.members()), now_)) {
    for (const int device : placement().workers_of(*order.engine)) {
      send({PeerRole::worker, device}, order.errand, order.request);
    }
  }
  send_cancellation();
  if (background_.find(kTask) == nullptr) {
    for (Order& order : rollouts_->orders_for_task()) {
      send(kTask, order.errand, std::move(order.request));
    }
  }
  if (is_gathering(stage_)) {
    times_[stage_] += now_ - std::exchange(stage_start_, now_);
    stage_ = rollouts_->is_generating() ? Stage::generate
             : rollouts_->is_scoring()  ? Stage::score
                                        : Stage::take_prompts;
  }
}

// An update begins by taking every engine out of service, so all that serve hold one version.
std::span<const int> Core::open_engines() const {
  if (!is_rolling_out() && stage_ != Stage::shed && stage_ != Stage::reopen && !overlaps()) {
    return {};
  }
  const std::span<const int> serving = engines_.serving();
  return !serving.empty() && engines_[serving.front()].holds == served() ? serving : std::span<const int>();
}

bool Core::overlaps() const { return generates_while_training(setup_.job, placement(), setup_.memory); }

void Core::send(Peer peer, ErrandId errand, Message request) {
  const std::string when = stage_ == Stage::evaluate ? fmt::format("while version {} was evaluated", served())
                                                     : fmt::format("of version {}", version_);
  Streams::Call call{errand, fmt::format("in phase {} {}{}", type_of(request), when, row_in(request)),
                     limit_for(request, setup_.job)};
  if (const auto phase = phase_for(request); phase && !faults_.unfired().empty()) {
    strike_victims(*phase, version_);
    call.tampering = streams_.is_tampered_with(peer) ? std::nullopt : take_tampering(peer, *phase, version_);
  }
  last_request_ = next(last_request_);
  streams_.begin(peer, last_request_, std::move(call), now_);
  effects_.emplace_back(Send{peer, Envelope::request(last_request_, std::move(request))});
}

void Core::send_cancellation() {
  auto [errands, samples] = rollouts_->take_cancellation();
  if (samples.empty() || background_.find(kTask) != nullptr) {
    return;
  }
  streams_.cancel(kTask, errands, now_);
  last_request_ = next(last_request_);
  effects_.emplace_back(Send{kTask, Envelope::request(last_request_, CancelSamples{std::move(samples)})});
}

void Core::on_stream_reply(Peer peer, RequestId id, Message reply) {
  const Streams::Call call = *streams_.find(peer, id);
  if (call.tampering) {
    auto left = tampered(std::move(reply), *call.tampering);
    if (!left) {
      return;
    }
    reply = std::move(*left);
  }
  streams_.end(peer, id, now_);
  const auto reason = [&](const std::string& complaint) {
    return fmt::format("{} failed {}: {}", name_of(peer), call.purpose, complaint);
  };
  if (peer != kTask) {
    const bool was_paused = engine_on(peer.index).health() != Health::serving;
    if (const Complaint complaint = rollouts_->take_samples(
            call.errand, placement().engine_rank_on(peer.index), std::move(reply), was_paused, now_)) {
      lose({PeerRole::engine, peer.index}, reason(*complaint));
    }
  } else if (const auto* error = std::get_if<Error>(&reply)) {
    // The user's code would raise in a new process too.
    setup_.job.recovery ? stop_soon(reason(error->message)) : fail(reason(error->message));
  } else if (auto [complaint, end] = rollouts_->take_from_task(call.errand, std::move(reply)); complaint) {
    lose(kTask, reason(*complaint));
  } else if (end) {
    stop_soon(std::move(*end));
  }
  pass_on_records();
}

void Core::pass_on_records() {
  for (Record& record : rollouts_ ? rollouts_->take_records() : std::vector<Record>()) {
    effects_.emplace_back(std::move(record));
  }
}

void Core::release_engine(int engine) {
  for (const int device : placement().workers_of(engine)) {
    streams_.end_all({PeerRole::worker, device});
  }
  if (rollouts_) {
    rollouts_->release(engine);
    pass_on_records();
  }
}

bool Core::awaits_paused_samples() const {
  return std::ranges::any_of(std::views::iota(0, placement().engines()), [&](int engine) {
    return engines_[engine].health() != Health::serving && rollouts_->is_busy(engine);
  });
}

bool Core::needs_repair() const { return !engines_.any({Health::serving}) && rollouts_->is_generating(); }

std::optional<Routes::Shedding> Core::shedding() const {
  return is_rolling_out() && waits_.empty() ? rollouts_->routes().shedding(open_engines()) : std::nullopt;
}

bool Core::rollout_is_over() const {
  return stage_ == Stage::evaluate ? !rollouts_->is_evaluating() : rollouts_->can_fill();
}

// A rollout that is not over comes back after what interrupts it.
void Core::end_rollout() {
  if (rollout_is_over()) {
    if (auto obstacle = stage_ == Stage::evaluate ? std::nullopt : rollouts_->fill()) {
      // Not from here, where the agenda is about to move on.
      ending_.failure = std::move(obstacle);
      agenda_ = {Stage::give_up};
    }
    return;
  }
  Agenda first{Stage::shed, Stage::reopen};
  if (needs_repair()) {
    repairing_ = true;
    mirrors_hold_served_ = false;
    digests_.expect(digests_.committed());
    first = repair();
  } else {
    stragglers_ = shedding().value().engines;
  }
  first.push_back(stage_);
  agenda_.insert(agenda_.begin(), first.begin(), first.end());
}

void Core::call_back(int engine) {
  engines_.set(engines_[engine], Health::verified);
  ask_ranks(engine, PauseGeneration{served(), /*abort=*/true}, worker_limit());
}

}  // namespace baton::core
