#include "coordinator/service/generation.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::service {
namespace {

using namespace protocol;
using Flaw = std::optional<std::string>;

/// Far below it, logits that are divided by the temperature are no longer finite.
constexpr double kLeastTemperature = 1e-6;

Flaw unknown_token(std::span<const std::int32_t> tokens, std::int32_t vocabulary) {
  const auto found =
      std::ranges::find_if(tokens, [&](auto token) { return token < 0 || token >= vocabulary; });
  return found == tokens.end()
             ? Flaw()
             : fmt::format("has token {}, outside the vocabulary of {}", *found, vocabulary);
}

Flaw uneven_lengths(const Sample& sample) {
  const std::size_t tokens = sample.response.size();
  if (sample.logprobs.size() == tokens && sample.versions.size() == tokens) {
    return std::nullopt;
  }
  return fmt::format("has {} tokens of response, {} log-probabilities and {} versions", tokens,
                     sample.logprobs.size(), sample.versions.size());
}

Flaw flaw_in_sampling(const Sampling& sampling, std::int32_t vocabulary) {
  if (sampling.max_new_tokens < 1) {
    return fmt::format("max_new_tokens is {}, not above 0", sampling.max_new_tokens);
  }
  if (sampling.temperature < kLeastTemperature) {
    return fmt::format("temperature is {}, and the least is {}", sampling.temperature, kLeastTemperature);
  }
  if (sampling.top_p <= 0 || sampling.top_p > 1) {
    return fmt::format("top_p is {}, outside (0, 1]", sampling.top_p);
  }
  const Flaw flaw = unknown_token(sampling.stop_tokens, vocabulary);
  return flaw ? "stop_tokens " + *flaw : flaw;
}

Flaw flaw_in_sample(const Sample& sample, std::uint64_t max_new_tokens, const core::Setup& setup) {
  const std::size_t prompt = sample.prompt.size();
  if (prompt == 0) {
    return "has an empty prompt";
  }
  if (const auto most = setup.job.rollout.max_prompt_tokens; most && std::cmp_greater(prompt, *most)) {
    return fmt::format("has a prompt of {} tokens, and rollout.max_prompt_tokens is {}", prompt, *most);
  }
  if (const auto& server = setup.start.server; server && prompt + max_new_tokens > server->context) {
    return fmt::format(
        "may reach {} tokens, and the server was planned for {}. Raise rollout.max_prompt_tokens or "
        "rollout.max_new_tokens",
        prompt + max_new_tokens, server->context);
  }
  Flaw flaw = uneven_lengths(sample);
  flaw = flaw ? flaw : unknown_token(sample.prompt, setup.vocabulary);
  return flaw ? flaw : unknown_token(sample.response, setup.vocabulary);
}

Flaw flaw_in_answer(const Sample& asked, const Sample& answer, const Generation::Share& share) {
  const std::size_t known = asked.response.size();
  if (answer.id != asked.id || answer.row != asked.row || answer.prompt != asked.prompt ||
      !std::ranges::equal(answer.response | std::views::take(known), asked.response)) {
    return "came back as another sample";
  }
  const bool has_ended = answer.finish == Finish::stop || answer.finish == Finish::length;
  if (has_ended ? answer.response.empty() : answer.finish != Finish::aborted || !share.is_aborted) {
    return fmt::format("came back {}, with {} tokens", name_of(answer.finish), answer.response.size());
  }
  if (Flaw flaw = uneven_lengths(answer)) {
    return flaw;
  }
  for (const std::int32_t version : answer.versions | std::views::drop(known)) {
    if (!share.versions.contains(Version{version})) {
      return fmt::format("has a token of version {}, and the gate opened for version {}", version,
                         *share.versions.rbegin());
    }
  }
  return std::nullopt;
}

}  // namespace

Generation::Generation(int trainer, RequestId id, Generate request, std::size_t engines)
    : trainer(trainer), id(id), request_(std::move(request)) {
  const std::size_t samples = request_.samples.size();
  const std::size_t count = std::min(engines, samples);
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t first = samples * index / count;
    shares.push_back({first, samples * (index + 1) / count - first});
  }
}

Generate Generation::request_for(const Share& share) const {
  const auto samples = std::span(request_.samples).subspan(share.first, share.count);
  return {{samples.begin(), samples.end()}, request_.sampling};
}

Flaw Generation::accept(Share& share, int engine_rank, std::vector<Sample> samples) const {
  if (samples.size() != share.count) {
    return fmt::format("{} samples came back, not {}", samples.size(), share.count);
  }
  for (std::size_t index = 0; index < share.count; ++index) {
    const Sample& asked = request_.samples[share.first + index];
    if (const Flaw flaw = flaw_in_answer(asked, samples[index], share)) {
      return fmt::format("sample {} {}", asked.id, *flaw);
    }
    if (share.answer && (*share.answer)[index].response != samples[index].response) {
      return fmt::format("the engine's ranks gave different tokens for sample {}", asked.id);
    }
  }
  if (!share.answer || engine_rank == 0) {
    share.answer = std::move(samples);
  }
  return std::nullopt;
}

void Generation::finish(Share& share) {
  for (std::size_t index = 0; index < share.count; ++index) {
    Sample& sample = request_.samples[share.first + index];
    if (share.answer) {
      sample = std::move((*share.answer)[index]);
    } else {
      sample.finish = Finish::aborted;
    }
  }
  share.take_back();
  share.is_done = true;
}

bool Generation::is_done() const { return std::ranges::all_of(shares, &Share::is_done); }

Flaw flaw_in(const Generate& request, const core::Setup& setup) {
  if (Flaw flaw = flaw_in_sampling(request.sampling, setup.vocabulary)) {
    return flaw;
  }
  for (const Sample& sample : request.samples) {
    if (const Flaw flaw = flaw_in_sample(sample, request.sampling.max_new_tokens, setup)) {
      return fmt::format("sample {} {}", sample.id, *flaw);
    }
  }
  return std::nullopt;
}

}  // namespace baton::service
