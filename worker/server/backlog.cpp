#include "worker/server/backlog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace baton::worker::server {
namespace {

using namespace protocol;

/// A sample that goes on must not draw the numbers that it began with.
constexpr std::uint64_t kSeedStride = 0x9E37'79B9'7F4A'7C15;

bool is_stop(std::int32_t token, const Sampling& sampling) {
  return std::ranges::count(sampling.stop_tokens, token) > 0;
}

Finish finish_of(const Sample& sample, const Sampling& sampling) {
  if (!sample.response.empty() && is_stop(sample.response.back(), sampling)) {
    return Finish::stop;
  }
  return std::ssize(sample.response) >= sampling.max_new_tokens ? Finish::length : Finish::unfinished;
}

std::optional<std::string> flaw_in(const Completion& completion, const Sampling& sampling,
                                   std::int64_t budget, bool may_be_aborted) {
  const auto& [tokens, logprobs, finish] = completion;
  if (tokens.size() != logprobs.size() || std::ssize(tokens) > budget) {
    return fmt::format("it gave {} tokens and {} log-probabilities, for at most {}", tokens.size(),
                       logprobs.size(), budget);
  }
  if (!std::ranges::all_of(logprobs, [](float value) { return std::isfinite(value); })) {
    return "a log-probability is not finite";
  }
  const auto stop =
      std::ranges::find_if(tokens, [&](std::int32_t token) { return is_stop(token, sampling); });
  if (tokens.end() - stop > 1) {
    return fmt::format("it went on after the stop token {}", *stop);
  }
  if (stop == tokens.end() && std::ssize(tokens) < budget && (finish != Finish::aborted || !may_be_aborted)) {
    return fmt::format("it ended after {} of {} tokens with '{}', and with no stop token", tokens.size(),
                       budget, name_of(finish));
  }
  return std::nullopt;
}

}  // namespace

void Backlog::add(Generate request, Answer answer) {
  const std::size_t count = request.samples.size();
  if (count == 0) {
    answer(Samples{});
    return;
  }
  const auto shared = std::make_shared<Request>(Request{std::move(request), std::move(answer), count});
  for (std::size_t index = 0; index < count; ++index) {
    const Errand errand{shared, index};
    const Finish finish = finish_of(errand.sample(), shared->work.sampling);
    finish == Finish::unfinished ? waiting_.push_back(errand) : settle(errand, finish);
  }
}

std::optional<std::pair<Backlog::Ticket, Ask>> Backlog::take() {
  while (!waiting_.empty() && !waiting_.front().request->answer) {
    waiting_.pop_front();
  }
  if (waiting_.empty() || in_flight_.size() >= max_batch_) {
    return std::nullopt;
  }
  const auto& [ticket, errand] = *in_flight_.emplace(Ticket{++tickets_}, std::move(waiting_.front())).first;
  waiting_.pop_front();
  const Sample& sample = errand.sample();
  Ask ask{sample.prompt, errand.request->work.sampling, sample.seed + kSeedStride * sample.response.size()};
  ask.tokens.insert(ask.tokens.end(), sample.response.begin(), sample.response.end());
  ask.sampling.max_new_tokens -= static_cast<int>(sample.response.size());
  return std::pair(ticket, std::move(ask));
}

void Backlog::accept(Ticket ticket, const Completion& completion, Version version, bool may_be_aborted) {
  const Errand errand = in_flight_.at(ticket);
  const Sampling& sampling = errand.request->work.sampling;
  Sample& sample = errand.sample();
  if (const auto flaw = flaw_in(completion, sampling, sampling.max_new_tokens - std::ssize(sample.response),
                                may_be_aborted)) {
    throw std::runtime_error(*flaw);
  }
  in_flight_.erase(ticket);
  sample.response.insert(sample.response.end(), completion.tokens.begin(), completion.tokens.end());
  sample.logprobs.insert(sample.logprobs.end(), completion.logprobs.begin(), completion.logprobs.end());
  sample.versions.resize(sample.response.size(), format_as(version));
  const Finish finish = finish_of(sample, sampling);
  finish == Finish::unfinished ? waiting_.push_front(errand) : settle(errand, finish);
}

void Backlog::fail(Ticket ticket, Error error) {
  const Errand errand = std::move(in_flight_.extract(ticket).mapped());
  if (const Answer answer = std::exchange(errand.request->answer, nullptr)) {
    error.message =
        fmt::format("sample {} (row {}): {}", errand.sample().id, errand.sample().row, error.message);
    answer(std::move(error));
  }
}

void Backlog::abort() {
  for (const Errand& errand : std::exchange(waiting_, {})) {
    settle(errand, Finish::aborted);
  }
}

void Backlog::settle(const Errand& errand, Finish finish) {
  Request& request = *errand.request;
  errand.sample().finish = finish;
  if (--request.unfinished == 0 && request.answer) {
    std::exchange(request.answer, nullptr)(Samples{std::move(request.work.samples)});
  }
}

}  // namespace baton::worker::server
