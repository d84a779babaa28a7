#pragma once

#include "worker/server/dialect.hpp"

namespace baton::worker::server::sglang {

/// SGLang keeps up to this many tokens of its context length back from a request.
inline constexpr std::uint64_t kContextMargin = 8;

/// What opens the routes that change a server: a new one if we launch it, and otherwise the user's.
std::string admin_key(const protocol::Server& server);

process::Command launch(const protocol::Start& settings, const Loading& loading, std::uint16_t port,
                        const std::string& admin_key);

}  // namespace baton::worker::server::sglang
