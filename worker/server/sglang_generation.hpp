#pragma once

#include "worker/server/dialect.hpp"

namespace baton::worker::server::sglang {

/// Fails if the tokens come from other weights than those with this label.
Call generate(const Ask& ask, const std::string& label, std::function<void(Completion)> on_done);

Call score(const protocol::Logprobs& request, std::function<void(std::vector<float>)> on_done);

}  // namespace baton::worker::server::sglang
