#pragma once

// What the job's checks and the worker must agree on about vLLM and SGLang.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace boost::json {
class value;
}

namespace baton::protocol {

/// vLLM raises a lower one to this, with only a warning.
inline constexpr double kVllmLeastTemperature = 0.01;

struct ServerAddress {
  std::string host;
  std::uint16_t port;
};

/// Nothing unless it is plain HTTP to a port on loopback.
std::optional<ServerAddress> parse_loopback_url(std::string_view url);

/// Why an entry of engine.options cannot be passed on, worded to follow its name.
std::optional<std::string> option_obstacle(std::string_view kind, std::string_view name,
                                           const boost::json::value& value);

/// Command-line arguments for engine.options, as JSON text.
std::vector<std::string> to_arguments(std::string_view options);

}  // namespace baton::protocol
