#include "protocol/port.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "protocol/link.hpp"

namespace baton::protocol {
namespace {

using Excess = std::optional<std::string>;

Excess excess_of(const Frames& frames, const Limits& limits) {
  struct Measure {
    std::string_view what;
    std::size_t amount;
    std::size_t limit;
  };
  const std::size_t largest = std::ranges::max_element(frames, {}, &std::string::size)->size();
  for (const auto& [what, amount, limit] : {Measure{"frames", frames.size(), limits.frames},
                                            Measure{"bytes of header", frames[0].size(), kMaxHeaderBytes},
                                            Measure{"bytes in one frame", largest, kMaxFrameBytes},
                                            Measure{"bytes", bytes_in(frames), limits.message_bytes}}) {
    if (amount > limit) {
      return fmt::format("the message has {} {}, and the limit is {}", amount, what, limit);
    }
  }
  return std::nullopt;
}

Excess excess_of(Backlog backlog, std::size_t bytes, Backlog limit) {
  if (backlog.messages < limit.messages && backlog.bytes + bytes <= limit.bytes) {
    return std::nullopt;
  }
  return fmt::format(
      "{} messages of {} bytes in all wait for the receiver to read, and the limits are {} and {}",
      backlog.messages, backlog.bytes, limit.messages, limit.bytes);
}

std::optional<RequestId> id_in(std::string header) {
  const auto outcome = decode({std::move(header)});
  const auto* decoded = std::get_if<Decoded>(&outcome);
  return decoded != nullptr ? decoded->envelope.id : std::get<Malformed>(outcome).id;
}

}  // namespace

Port::Port(boost::asio::io_context& io, Socket::Kind kind, const Endpoint& endpoint, const Limits& limits,
           Receiver receiver)
    : incarnation_(new_incarnation()),
      limits_(limits),
      receiver_(std::move(receiver)),
      socket_(io, kind, endpoint,
              [this](const std::string& route, Frames frames) { receive(route, std::move(frames)); }) {}

Port::Sent Port::send(const std::string& route, const Envelope& envelope) {
  Frames frames = encode(incarnation_, envelope);
  const std::size_t bytes = bytes_in(frames);
  const Backlog backlog = socket_.backlog(route);
  Excess excess = excess_of(frames, limits_);
  if (!excess) {
    excess = excess_of(backlog, bytes, limits_.backlog);
  }
  if (!excess) {
    socket_.send(route, std::move(frames));
    return {bytes};
  }
  Envelope error{
      .body = Error{ErrorCode::failed, fmt::format("cannot send '{}': {}", type_of(envelope.body), *excess)},
      .reply_to = envelope.id ? envelope.id : envelope.reply_to};
  // These small errors have room of their own. A peer that fills that too is not reading, and cannot be told.
  if (!envelope.id && backlog.messages < 2 * limits_.backlog.messages) {
    socket_.send(route, encode(incarnation_, error));
  }
  return {.error = std::move(error)};
}

void Port::receive(const std::string& route, Frames frames) {
  const Excess excess = excess_of(frames, limits_);
  auto outcome = excess ? Malformed{*excess, id_in(std::move(frames[0]))} : decode(frames);
  frames.clear();
  if (auto* malformed = std::get_if<Malformed>(&outcome)) {
    send(route,
         {.body = Error{ErrorCode::malformed, std::move(malformed->reason)}, .reply_to = malformed->id});
  } else {
    receiver_(route, std::get<Decoded>(std::move(outcome)));
  }
}

}  // namespace baton::protocol
