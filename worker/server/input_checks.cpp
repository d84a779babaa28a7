#include "worker/server/input_checks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <fstream>

namespace baton::worker::server {

using namespace protocol;

std::optional<std::string> InputChecks::flaw_in(const Generate& request) const {
  const auto& [max_new_tokens, temperature, top_p, stop_tokens] = request.sampling;
  if (max_new_tokens <= 0 || temperature <= 0 || top_p <= 0 || top_p > 1) {
    return fmt::format(
        "max_new_tokens is {}, temperature {} and top_p {}. Each must be above 0, and top_p at most 1",
        max_new_tokens, temperature, top_p);
  }
  for (const Sample& sample : request.samples) {
    if (const auto flaw = flaw_in(sample, max_new_tokens)) {
      return fmt::format("sample {} (row {}) {}", sample.id, sample.row, *flaw);
    }
  }
  return std::nullopt;
}

std::optional<std::string> InputChecks::flaw_in(const Logprobs& request) const {
  if (request.tokens.empty() || request.tokens.size() >= context_ || request.candidates.empty()) {
    return fmt::format("the text needs 1 to {} tokens, and a candidate", context_ - 1);
  }
  const auto unknown = unknown_in({&request.tokens, &request.candidates});
  return unknown ? std::optional("the request " + *unknown) : std::nullopt;
}

std::optional<std::string> InputChecks::flaw_in(const Sample& sample, int max_new_tokens) const {
  if (sample.prompt.empty()) {
    return "has an empty prompt";
  }
  if (sample.logprobs.size() != sample.response.size() || sample.versions.size() != sample.response.size()) {
    return "does not have one log-probability and one version per token of its response";
  }
  if (const std::uint64_t positions = sample.prompt.size() + max_new_tokens; positions > context_) {
    return fmt::format("with max_new_tokens needs {} positions of the server's {}", positions, context_);
  }
  return unknown_in({&sample.prompt, &sample.response});
}

std::optional<std::string> InputChecks::unknown_in(std::initializer_list<const Tokens*> lists) const {
  for (const Tokens* tokens : lists) {
    const auto found =
        std::ranges::find_if(*tokens, [&](std::int32_t token) { return token < 0 || token >= vocabulary_; });
    if (found != tokens->end()) {
      return fmt::format("has token {}, outside the vocabulary of {}", *found, vocabulary_);
    }
  }
  return std::nullopt;
}

std::int64_t vocabulary_of(const std::filesystem::path& model_folder) try {
  std::ifstream file(model_folder / "config.json");
  const boost::json::value config = boost::json::parse(std::string(std::istreambuf_iterator<char>(file), {}));
  const boost::json::value* text = config.as_object().if_contains("text_config");
  return (text != nullptr && text->is_object() ? *text : config).at("vocab_size").as_int64();
} catch (const std::exception&) {
  throw std::runtime_error(
      fmt::format("cannot read vocab_size from {}", (model_folder / "config.json").string()));
}

}  // namespace baton::worker::server
