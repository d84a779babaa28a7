#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "protocol/messages.hpp"

namespace baton::protocol {

inline constexpr int kProtocolVersion = 1;
inline constexpr std::size_t kMaxHeaderBytes = std::size_t{64} << 20U;
inline constexpr std::size_t kMaxFrameBytes = std::size_t{256} << 20U;
inline constexpr std::size_t kMaxNesting = 48;

/// A sender's ids only ever grow.
enum class RequestId : std::uint64_t {};

constexpr std::uint64_t format_as(RequestId id) { return static_cast<std::uint64_t>(id); }
constexpr RequestId next(RequestId id) { return RequestId{format_as(id) + 1}; }

/// A request has an `id`, a reply has `reply_to`, and a notice has neither.
struct Envelope {
  Message body;
  std::optional<RequestId> id;
  std::optional<RequestId> reply_to;

  static Envelope request(RequestId id, Message body) { return {std::move(body), id, std::nullopt}; }
  static Envelope reply(RequestId id, Message body) { return {std::move(body), std::nullopt, id}; }
  static Envelope notice(Message body) { return {std::move(body), std::nullopt, std::nullopt}; }
};

struct Peer {
  PeerRole role;
  int index = 0;

  auto operator<=>(const Peer&) const = default;
};

/// Such as "worker 1".
std::string name_of(const Peer& peer);
std::string_view type_of(const Message& message);

/// An error's own text, or a complaint about a reply of the wrong type.
std::string failure_in(const Message& reply);

using Frames = std::vector<std::string>;

struct Decoded {
  std::string incarnation;
  Envelope envelope;
};

struct Malformed {
  std::string reason;
  std::optional<RequestId> id;
};

Frames encode(std::string_view incarnation, const Envelope& envelope);
std::variant<Decoded, Malformed> decode(const Frames& frames);

/// JSON text for a string.
std::string json_string(std::string_view text);

}  // namespace baton::protocol
