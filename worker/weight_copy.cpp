#include "worker/weight_copy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <condition_variable>
#include <mutex>

namespace baton::worker {
namespace {

using namespace protocol;
using Failure = process::Background::Failure;

void sleep_unless_stopped(Duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
}

}  // namespace

WeightCopy::WeightCopy(process::Background& background, Sources& sources, Intake& intake, Hooks hooks)
    : background_(background), sources_(sources), intake_(intake), hooks_(std::move(hooks)) {}

template <class Continuation>
auto WeightCopy::while_current(Continuation continuation) {
  return [attempt = std::weak_ptr(attempt_), continuation = std::move(continuation)](auto&& result) {
    if (!attempt.expired()) {
      continuation(std::forward<decltype(result)>(result));
    }
  };
}

void WeightCopy::start(const Perform& step, Engine::OnOutcome done) {
  attempt_ = std::make_shared<Attempt>(Attempt{step, std::move(done)});
  consult();
}

void WeightCopy::consult() {
  sources_.consult(attempt_->step.version, attempt_->step.itinerary,
                   while_current([this](Failure failure) { on_offers(std::move(failure)); }));
}

void WeightCopy::on_offers(Failure failure) {
  if (failure) {
    finish({std::move(failure)});
    return;
  }
  // A rehearsed fault needs a bucket to spoil, and the trainer's own memory must not be.
  const auto loan = attempt_->step.sabotage ? nullptr : sources_.loan();
  if (sources_.take_change() || loan != loan_) {
    loan_ = loan;
    plan_ = intake_.make_plan(sources_.offers(), loan_ != nullptr);
  }
  if (plan_->has_gaps && sources_.widen()) {
    consult();
    return;
  }
  // The background thread keeps order, so the ledger is open before the first bucket is read.
  const auto begin = [this, plan = plan_, loan, step = attempt_->step] {
    if (hooks_.prepare) {
      hooks_.prepare(step);
    }
    intake_.begin(plan, loan);
  };
  background_.run(begin, while_current([this](Failure failure) {
                    if (failure || plan_->trainer_buckets == 0) {
                      on_progress(std::move(failure));
                    }
                  }));
  if (plan_->trainer_buckets > 0) {
    request_more();
  }
}

void WeightCopy::request_more() {
  Attempt& attempt = *attempt_;
  // A worker may answer for its trainer and for its scales out of order, which a transport cannot follow.
  const std::size_t stage_end =
      attempt.absorbed < plan_->trainer_buckets ? plan_->trainer_buckets : plan_->buckets.size();
  while (attempt.requested < std::min<std::size_t>(attempt.absorbed + kSlots, stage_end)) {
    const std::size_t bucket = attempt.requested++;
    sources_.at(worker_with(bucket)).call(request_for(bucket), while_current([this, bucket](Message reply) {
                                            on_filled(bucket, std::move(reply));
                                          }));
  }
  const std::size_t horizon = std::min(attempt.requested + sources_.read_ahead(), plan_->trainer_buckets);
  for (attempt.foreseen = std::max(attempt.foreseen, attempt.requested); attempt.foreseen < horizon;
       ++attempt.foreseen) {
    sources_.at(worker_with(attempt.foreseen))
        .foresee(intake_.fill_request(*plan_, attempt.step.version, attempt.foreseen));
  }
}

Message WeightCopy::request_for(std::size_t bucket) const {
  Fill fill = intake_.fill_request(*plan_, attempt_->step.version, bucket);
  if (bucket >= plan_->trainer_buckets) {
    return FillScales{std::move(fill)};
  }
  return loan_ ? Message(DigestPieces{std::move(fill)}) : std::move(fill);
}

void WeightCopy::on_filled(std::size_t bucket, Message reply) {
  auto* filled = std::get_if<Filled>(&reply);
  if (filled == nullptr) {
    finish(
        {fmt::format("bucket {} did not arrive from {}: {}", bucket, sender_of(bucket), failure_in(reply))});
    return;
  }
  attempt_->early.emplace(bucket, std::move(filled->digests));
  queue_arrivals();
}

void WeightCopy::queue_arrivals() {
  Attempt& attempt = *attempt_;
  while (!attempt.window_is_full && attempt.early.contains(attempt.queued)) {
    const std::size_t bucket = attempt.queued++;
    attempt.window_is_full = hooks_.deliver && plan_->ends_window(bucket);
    absorb(bucket, std::move(attempt.early.extract(bucket).mapped()));
  }
}

void WeightCopy::absorb(std::size_t bucket, std::vector<kernels::Digest> sent) {
  const std::optional<Fault> fault = bucket == 0 ? attempt_->step.sabotage : std::nullopt;
  background_.run(
      [this, bucket, fault, ended = attempt_->ended.get_token(), sent = std::move(sent)] {
        if (fault && fault->action == FaultAction::delay) {
          sleep_unless_stopped(from_seconds(fault->seconds), ended);
        }
        if (fault && fault->action == FaultAction::corrupt) {
          intake_.corrupt(bucket);
        }
        if (!fault || fault->action != FaultAction::drop) {
          intake_.absorb(bucket, sent);
        }
      },
      while_current([this, bucket](const Failure& failure) {
        ++attempt_->absorbed;
        if (!failure && attempt_->window_is_full && attempt_->absorbed == attempt_->queued) {
          deliver(plan_->buckets[bucket].window);
        } else {
          on_progress(failure ? Failure(fmt::format("bucket {}: {}", bucket, *failure)) : std::nullopt);
        }
      }));
}

void WeightCopy::deliver(std::size_t window) {
  // The trainer fills the next window's first buckets meanwhile.
  request_more();
  hooks_.deliver(window, while_current([this](Failure failure) {
                   if (!failure) {
                     attempt_->window_is_full = false;
                     queue_arrivals();
                   }
                   on_progress(std::move(failure));
                 }));
}

void WeightCopy::settle(Version version, const Failure& failure) const {
  if (hooks_.settle) {
    hooks_.settle(version, failure);
  }
}

void WeightCopy::on_progress(Failure failure) {
  if (!failure && attempt_->absorbed == plan_->trainer_buckets) {
    settle(attempt_->step.version, std::nullopt);
  }
  if (failure || attempt_->absorbed == plan_->buckets.size()) {
    finish({.failure = std::move(failure), .streamed = sources_.streamed()});
  } else {
    request_more();
  }
}

void WeightCopy::finish(Outcome outcome) {
  const std::shared_ptr<Attempt> attempt = std::exchange(attempt_, nullptr);
  const Engine::OnOutcome done = std::move(attempt->done);
  if (outcome.failure) {
    give_up(*attempt, *outcome.failure);
  }
  done(std::move(outcome));
}

void WeightCopy::abandon() {
  if (const std::shared_ptr<Attempt> attempt = std::exchange(attempt_, nullptr)) {
    give_up(*attempt, "its copy was abandoned");
  }
}

void WeightCopy::give_up(Attempt& attempt, const std::string& reason) {
  attempt.ended.request_stop();
  sources_.reset();
  settle(attempt.step.version, reason);
}

std::optional<std::string> WeightCopy::awaited() const {
  std::vector<std::string> names;
  for (const int worker : sources_.awaited()) {
    names.push_back(sources_.trainer_of(worker) + sources_.way_from(worker));
  }
  if (attempt_ && attempt_->queued < attempt_->requested) {
    const std::size_t bucket = attempt_->queued;
    names.push_back(
        fmt::format("{} (bucket {}){}", sender_of(bucket), bucket,
                    bucket < plan_->trainer_buckets ? sources_.way_from(worker_with(bucket)) : ""));
  }
  if (names.empty() && attempt_ && attempt_->absorbed < attempt_->queued) {
    return fmt::format("its own reading of bucket {}", attempt_->absorbed);
  }
  return names.empty() ? std::nullopt
                       : std::optional(fmt::format("the weights from {}", fmt::join(names, " and ")));
}

int WeightCopy::worker_with(std::size_t bucket) const {
  const std::size_t origin = plan_->buckets[bucket].origin;
  return bucket < plan_->trainer_buckets ? sources_.worker_with_offer(origin)
                                         : sources_.worker_with_rank(origin);
}

std::string WeightCopy::sender_of(std::size_t bucket) const {
  const int worker = worker_with(bucket);
  return bucket < plan_->trainer_buckets ? sources_.trainer_of(worker)
                                         : fmt::format("worker {}, which quantizes other experts", worker);
}

}  // namespace baton::worker
