#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include "protocol/keys.hpp"

// Each of these blocks. Addresses are IPv4.
namespace baton::protocol {

std::string this_host();

/// Where a worker listens to the processes of its own host.
std::string local_endpoint(const std::filesystem::path& folder, int worker);

/// Throws std::runtime_error, naming the host, if it has no address.
std::string address_of(const std::string& host);

/// This machine's address on the way to the host. Nothing is sent. Throws if there is no way.
std::string own_address_toward(const std::string& host);

/// The name of the network interface that has the address.
std::optional<std::string> interface_with(const std::string& address);

enum class Answer : std::uint8_t { admitted, nobody_listens, silence, wrong_server_key, unlisted_key };

/// Tries a handshake. A socket of ours would retry a failed one for ever, without a word.
Answer knock(const Endpoint& endpoint, std::chrono::milliseconds patience);

}  // namespace baton::protocol
