#include "worker/server/sglang_generation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value_from.hpp>

namespace baton::worker::server::sglang {
namespace {

namespace json = boost::json;
using protocol::Finish;

/// Below this, SGLang takes the likeliest token and reports log-probabilities at temperature 1.
constexpr double kLowestTemperature = 1e-6;

/// An entry is [log-probability, token, text], with null for a value that is not finite.
float logprob_in(const json::value& entry) {
  const json::value& value = entry.as_array().at(0);
  return value.is_null() ? std::numeric_limits<float>::quiet_NaN() : value.to_number<float>();
}

std::int32_t token_in(const json::value& entry) { return entry.as_array().at(1).to_number<std::int32_t>(); }

Finish read_finish(const json::value& reason) {
  const json::value& type = member(reason, "type");
  // SGLang writes a stop token over one that it drew from NaN, and then gives a text as what was matched.
  if (type == "stop" && member(reason, "matched").is_number()) {
    return Finish::stop;
  }
  if (type != "length" && type != "abort") {
    throw std::runtime_error("it ended with " + excerpt(json::serialize(reason)));
  }
  return type == "length" ? Finish::length : Finish::aborted;
}

Completion read_completion(const json::value& meta, const std::string& label) {
  Completion completion{.finish = read_finish(member(meta, "finish_reason"))};
  if (completion.finish == Finish::aborted && !meta.as_object().contains("output_token_logprobs")) {
    return completion;
  }
  for (const json::value& entry : member(meta, "output_token_logprobs").as_array()) {
    completion.tokens.push_back(token_in(entry));
    completion.logprobs.push_back(logprob_in(entry));
  }
  // Another client's update, or a server that came back by itself, would change the label.
  if (const json::string& served = member(meta, "weight_version").as_string(); served != label) {
    throw std::runtime_error(
        fmt::format("its tokens are of the weights '{}', and Baton installed '{}'", excerpt(served), label));
  }
  return completion;
}

json::object request_for(const Ask& ask, const std::vector<std::int32_t>& so_far) {
  json::array tokens(ask.tokens.begin(), ask.tokens.end());
  tokens.insert(tokens.end(), so_far.begin(), so_far.end());
  return {
      {"input_ids", std::move(tokens)},
      {"return_logprob", true},
      {"sampling_params", json::object{{"max_new_tokens", ask.sampling.max_new_tokens - std::ssize(so_far)},
                                       {"temperature", ask.sampling.temperature},
                                       {"top_p", ask.sampling.top_p},
                                       {"sampling_seed", ask.signed_seed()},
                                       {"stop_token_ids", json::value_from(ask.sampling.stop_tokens)},
                                       {"ignore_eos", ask.sampling.stop_tokens.empty()},
                                       {"no_stop_trim", true}}}};
}

bool stopped_early(const Completion& completion, const protocol::Sampling& sampling) {
  return completion.finish == Finish::stop &&
         std::ranges::count(sampling.stop_tokens, completion.tokens.back()) == 0 &&
         std::ssize(completion.tokens) < sampling.max_new_tokens;
}

/// SGLang stops at the model's own end tokens too, or else at none. So a request goes on past any such stop.
Call go_on(const Ask& ask, const std::string& label, const Completion& so_far,
           std::function<void(Completion)> on_done) {
  return {"POST /generate", request_for(ask, so_far.tokens),
          [=, on_done = std::move(on_done)](const Reply& reply) -> Calls {
            Completion whole = read_completion(member(reply.json(), "meta_info"), label);
            const bool has_advanced = !whole.tokens.empty();
            whole.tokens.insert(whole.tokens.begin(), so_far.tokens.begin(), so_far.tokens.end());
            whole.logprobs.insert(whole.logprobs.begin(), so_far.logprobs.begin(), so_far.logprobs.end());
            if (has_advanced && stopped_early(whole, ask.sampling)) {
              return {go_on(ask, label, whole, on_done)};
            }
            on_done(std::move(whole));
            return {};
          }};
}

std::vector<float> read_candidates(const json::value& meta, const protocol::Logprobs& request) {
  // A row scores the candidates in place of its own token, so the first is null and the last is an output's.
  json::array rows = member(meta, "input_token_ids_logprobs").as_array();
  const json::array& outputs = member(meta, "output_token_ids_logprobs").as_array();
  if (rows.size() != request.tokens.size() || outputs.size() != 1) {
    throw std::runtime_error(
        fmt::format("it scored {} and {} positions of the prompt and after it, not {} and 1", rows.size(),
                    outputs.size(), request.tokens.size()));
  }
  rows.push_back(outputs.front());
  std::vector<float> values;
  for (const json::value& row : std::span(rows).subspan(1)) {
    if (!std::ranges::equal(row.as_array(), request.candidates, {}, token_in)) {
      throw std::runtime_error("it scored other tokens than the candidates");
    }
    std::ranges::transform(row.as_array(), std::back_inserter(values), logprob_in);
  }
  return values;
}

}  // namespace

Call generate(const Ask& ask, const std::string& label, std::function<void(Completion)> on_done) {
  if (ask.sampling.temperature < kLowestTemperature) {
    throw std::invalid_argument(fmt::format("SGLang cannot sample at temperature {}. Give at least {}",
                                            ask.sampling.temperature, kLowestTemperature));
  }
  return go_on(ask, label, {}, std::move(on_done));
}

Call score(const protocol::Logprobs& request, std::function<void(std::vector<float>)> on_done) {
  if (request.tokens.empty() || request.candidates.empty()) {
    throw std::invalid_argument("log-probabilities need at least one token and one candidate");
  }
  return {
      "POST /generate",
      json::object{{"input_ids", json::array(request.tokens.begin(), request.tokens.end())},
                   {"return_logprob", true},
                   {"logprob_start_len", 0},
                   {"token_ids_logprob", json::array(request.candidates.begin(), request.candidates.end())},
                   // A greedy step reports log_softmax, and any other a logarithm that may underflow.
                   {"sampling_params", json::object{{"max_new_tokens", 1}, {"temperature", 0}}}},
      [request, on_done = std::move(on_done)](const Reply& reply) -> Calls {
        on_done(read_candidates(member(reply.json(), "meta_info"), request));
        return {};
      }};
}

}  // namespace baton::worker::server::sglang
