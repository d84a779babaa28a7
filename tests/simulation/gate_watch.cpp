#include "tests/simulation/gate_watch.hpp"

#include "tests/simulation/judge.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;
using worker::Action;

constexpr unsigned bit(Action action) { return 1U << static_cast<unsigned>(action); }

template <class Effect>
bool has(const worker::Effects& effects) {
  return std::ranges::any_of(effects,
                             [](const auto& effect) { return std::holds_alternative<Effect>(effect); });
}

}  // namespace

GateWatch::GateWatch(int device, const worker::UpdateRules& rules, bool of_server)
    : device_(device),
      of_server_(of_server),
      has_shadow_(rules.shadow),
      required_(bit(Action::copy) | bit(Action::check_coverage) | bit(Action::resume) |
                (rules.digest ? bit(Action::check_digest) : 0) | (rules.probe ? bit(Action::probe) : 0)) {}

void GateWatch::see(const worker::Event& event) {
  if (const auto* ended = std::get_if<worker::StepEnded>(&event);
      ended != nullptr && step_ && ended->step == step_->step && !ended->outcome.failure) {
    passed_ |= bit(step_->action);
    is_serving_ = is_serving_ || step_->action == Action::swap || step_->action == Action::resume;
  } else if (std::holds_alternative<worker::EngineLost>(event)) {
    passed_ = 0;
    is_serving_ = false;
  }
}

void GateWatch::see(const worker::Effects& effects, worker::Lifecycle& lifecycle, Instant now) {
  bool failed = false;
  for (const worker::Effect& effect : effects) {
    if (const auto* step = std::get_if<worker::Perform>(&effect)) {
      begin(*step);
    } else if (const auto* report = std::get_if<worker::Report>(&effect)) {
      const auto* ended = std::get_if<PhaseEnded>(&report->envelope.body);
      if (ended != nullptr && ended->status == PhaseStatus::failed) {
        failed = true;
        on_failure(ended->phase);
      }
    }
  }
  if (failed) {
    try_to_continue(lifecycle, now);
  }
  // The lifecycle keeps nothing of a request for generation.
  if ((has_shadow_ ? !is_serving_ : (passed_ & required_) != required_) &&
      has<worker::Admit>(lifecycle.handle(now, worker::Request{{}, Logprobs{}}))) {
    violate("gate", "worker {} admits a request to weights that are paused or have not passed", device_);
  }
}

void GateWatch::on_failure(Phase phase) {
  passed_ = 0;
  step_.reset();
  is_serving_ = is_serving_ && (phase == Phase::restore || phase == Phase::copy || phase == Phase::finalize ||
                                phase == Phase::verify);
}

void GateWatch::begin(const worker::Perform& step) {
  if (step.action == Action::swap &&
      (((passed_ | bit(Action::resume)) & required_) != required_ || step.version != last_copied_)) {
    violate("gate", "worker {} swaps in weights that have not passed", device_);
  }
  is_serving_ = is_serving_ && step.action != Action::pause && step.action != Action::abort;
  const unsigned checks = required_ & (bit(Action::check_coverage) | bit(Action::check_digest));
  if (of_server_ && step.action == Action::wake_kv_cache && (passed_ & checks) != checks) {
    violate("gate", "worker {} wakes a KV cache, which may set its server running, before its checks",
            device_);
  }
  step_ = step;
  passed_ &= ~bit(Action::resume);
  if (step.action == Action::restore || step.action == Action::copy ||
      step.action == Action::discard_weights) {
    passed_ = 0;
  }
  last_copied_ = step.action == Action::copy ? step.version : last_copied_;
}

void GateWatch::try_to_continue(worker::Lifecycle copy, Instant now) const {
  const worker::Effects effects = copy.handle(now, worker::Request{{}, ContinueGeneration{last_copied_}});
  // What a shadow's failure leaves untouched may go on.
  if (std::ranges::any_of(effects, [this](const worker::Effect& effect) {
        const auto* step = std::get_if<worker::Perform>(&effect);
        return step != nullptr && (!has_shadow_ || step->action == Action::swap);
      })) {
    violate("gate", "worker {} would continue after a failure, with no update between", device_);
  }
}

}  // namespace baton::simulation
