#pragma once

#include <filesystem>

#include "protocol/messages.hpp"

namespace baton::worker::server {

/// Refuses what a server's model cannot take. Without a tokenizer, vLLM dies of a token that it lacks.
class InputChecks {
 public:
  InputChecks(std::int64_t vocabulary, std::uint64_t context) : vocabulary_(vocabulary), context_(context) {}

  std::optional<std::string> flaw_in(const protocol::Generate& request) const;
  std::optional<std::string> flaw_in(const protocol::Logprobs& request) const;

 private:
  std::optional<std::string> flaw_in(const protocol::Sample& sample, int max_new_tokens) const;
  std::optional<std::string> unknown_in(std::initializer_list<const protocol::Tokens*> lists) const;

  std::int64_t vocabulary_;
  std::uint64_t context_;
};

/// From the folder's config.json.
std::int64_t vocabulary_of(const std::filesystem::path& model_folder);

}  // namespace baton::worker::server
