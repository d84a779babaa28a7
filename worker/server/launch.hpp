#pragma once

#include "worker/server/dialect.hpp"

namespace baton::worker::server {

/// The dialect's command, in the server's own environment and on its own devices.
process::Command launch_command(const protocol::Start& settings, const Dialect& dialect, std::uint16_t port);

/// The last error in a server's log, from `offset` on, on one line. Empty if it has none, or if the server
/// was killed and did not bring that about itself.
std::string last_error_in(const std::filesystem::path& log, std::uintmax_t offset, bool killed);

}  // namespace baton::worker::server
