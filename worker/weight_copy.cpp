#include "worker/weight_copy.hpp"

#include <fmt/core.h>

#include <thread>

namespace baton::worker {

using namespace protocol;
using Failure = process::Background::Failure;

WeightCopy::WeightCopy(process::Background& background, std::unique_ptr<WeightSource> source, Intake& intake,
                       std::string memory_socket)
    : background_(background),
      source_(std::move(source)),
      intake_(intake),
      memory_socket_(std::move(memory_socket)) {}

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
  source_->call(OfferWeights{step.version, memory_socket_, revision_},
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
  background_.run([this, plan = plan_] { intake_.begin(plan); }, while_current([this](Failure failure) {
                    if (failure || plan_->buckets.empty()) {
                      finish({std::move(failure)});
                    }
                  }));
  for (std::size_t bucket = 0; bucket < std::min<std::size_t>(kSlots, plan_->buckets.size()); ++bucket) {
    request(bucket);
  }
}

void WeightCopy::request(std::size_t bucket) {
  source_->call(intake_.fill_request(*plan_, attempt_->step.version, bucket),
                while_current([this, bucket](Message reply) { on_filled(bucket, std::move(reply)); }));
}

void WeightCopy::on_filled(std::size_t bucket, Message reply) {
  auto* filled = std::get_if<Filled>(&reply);
  if (filled == nullptr) {
    finish({fmt::format("bucket {} did not arrive: {}", bucket, failure_in(reply))});
    return;
  }
  const std::optional<Fault> fault = bucket == 0 ? attempt_->step.sabotage : std::nullopt;
  background_.run(
      [this, bucket, fault, sent = std::move(filled->digests)] {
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
      while_current([this, bucket](Failure failure) { on_absorbed(bucket, std::move(failure)); }));
}

void WeightCopy::on_absorbed(std::size_t bucket, Failure failure) {
  if (failure || ++absorbed_ == plan_->buckets.size()) {
    finish({std::move(failure)});
  } else if (bucket + kSlots < plan_->buckets.size()) {
    request(bucket + kSlots);
  }
}

void WeightCopy::finish(Outcome outcome) {
  const Engine::OnOutcome done = std::move(attempt_->done);
  if (outcome.failure) {
    abandon();
  }
  attempt_.reset();
  done(std::move(outcome));
}

void WeightCopy::abandon() {
  if (std::exchange(attempt_, nullptr)) {
    source_->reset();
  }
}

}  // namespace baton::worker
