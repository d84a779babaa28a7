#pragma once

#include "protocol/messages.hpp"

namespace baton::protocol {

/// `type` is an index into Message.
Message random_message(std::size_t type, std::uint64_t seed);

/// Equal in every field, but for the last bits of a double, which Boost.JSON does not read exactly.
bool alike(const Message& left, const Message& right);

}  // namespace baton::protocol
