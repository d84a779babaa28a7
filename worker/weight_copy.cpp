#include "worker/weight_copy.hpp"

#include <fmt/core.h>

#include <thread>

#include "worker/background.hpp"

namespace baton::worker {

using namespace protocol;

WeightCopy::WeightCopy(process::Loop& loop, Peers& peers, Intake& intake, std::string memory_socket)
    : loop_(loop), peers_(peers), intake_(intake), memory_socket_(std::move(memory_socket)) {}

template <class Continuation>
auto WeightCopy::while_current(Continuation continuation) {
  return [attempt = std::weak_ptr(attempt_), continuation = std::move(continuation)](auto result) {
    if (!attempt.expired()) {
      continuation(std::move(result));
    }
  };
}

void WeightCopy::start(const Perform& step, Engine::OnOutcome done) {
  attempt_ = std::make_shared<Attempt>(Attempt{step, std::move(done)});
  absorbed_ = 0;
  peers_.call(PeerRole::trainer, OfferWeights{step.version, memory_socket_, revision_},
              while_current([this](Message reply) { on_offer(std::move(reply)); }));
}

void WeightCopy::on_offer(Message reply) {
  const auto* offer = std::get_if<Offer>(&reply);
  if (offer == nullptr) {
    finish({fmt::format("the trainer offered no weights: {}", failure_in(reply))});
    return;
  }
  if (offer->tensors) {
    plan_ = intake_.make_plan(*offer->tensors);
    revision_ = offer->revision;
  } else if (offer->revision != revision_) {
    finish({fmt::format("the trainer did not list the tensors of its revision {}", offer->revision)});
    return;
  }
  probe_values_ = offer->probe.value_or(Array<float>{});
  // The background thread keeps order, so the ledger is open before the first bucket is read.
  in_background(
      loop_, [this, plan = plan_](Outcome&) { intake_.begin(plan); }, while_current([this](Outcome outcome) {
        if (outcome.failure || plan_->buckets.empty()) {
          finish(std::move(outcome));
        }
      }));
  for (std::size_t bucket = 0; bucket < std::min<std::size_t>(Intake::kSlots, plan_->buckets.size());
       ++bucket) {
    request(bucket);
  }
}

void WeightCopy::request(std::size_t bucket) {
  peers_.call(PeerRole::trainer, intake_.fill_request(*plan_, attempt_->step.version, bucket),
              while_current([this, bucket](Message reply) { on_filled(bucket, std::move(reply)); }));
}

void WeightCopy::on_filled(std::size_t bucket, Message reply) {
  auto* filled = std::get_if<Filled>(&reply);
  if (filled == nullptr) {
    finish({fmt::format("the trainer did not fill bucket {}: {}", bucket, failure_in(reply))});
    return;
  }
  const std::optional<Fault> fault = bucket == 0 ? attempt_->step.sabotage : std::nullopt;
  in_background(
      loop_,
      [this, bucket, fault, sent = std::move(filled->digests)](Outcome&) {
        if (fault && fault->action == FaultAction::delay) {
          std::this_thread::sleep_for(from_seconds(fault->seconds));
        }
        if (fault && fault->action == FaultAction::corrupt) {
          intake_.corrupt(bucket);
        }
        if (!fault || fault->action != FaultAction::drop) {
          intake_.absorb(bucket, sent);
        }
      },
      while_current([this, bucket](Outcome outcome) { on_absorbed(bucket, std::move(outcome)); }));
}

void WeightCopy::on_absorbed(std::size_t bucket, Outcome outcome) {
  if (outcome.failure || ++absorbed_ == plan_->buckets.size()) {
    finish(std::move(outcome));
  } else if (bucket + Intake::kSlots < plan_->buckets.size()) {
    request(bucket + Intake::kSlots);
  }
}

void WeightCopy::finish(Outcome outcome) {
  const Engine::OnOutcome done = std::move(attempt_->done);
  attempt_.reset();
  done(std::move(outcome));
}

}  // namespace baton::worker
