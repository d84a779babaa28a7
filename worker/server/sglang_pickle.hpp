#pragma once

// Python's pickle format, which we write and never read.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton::worker::server::pickle {

/// The opcodes that leave one Python object on the unpickler's stack.
struct Value {
  std::string code;
};

Value none();
Value boolean(bool value);
Value integer(std::uint64_t value);
/// From its bytes in two's complement, the least significant first.
Value long_integer(std::string_view bytes);
Value text(std::string_view utf8);
/// The only value here that protocol 2 lacks.
Value bytes(std::string_view data);
Value tuple(const std::vector<Value>& items);
Value list(const std::vector<Value>& items);
Value dict(std::initializer_list<std::pair<std::string_view, Value>> entries);
/// What a module holds under a name.
Value global(std::string_view module, std::string_view name);
Value call(const Value& function, const std::vector<Value>& arguments);
/// What the unpickler's `persistent_load` makes of `id`.
Value persistent(const Value& id);

std::string dump(const Value& value, std::uint8_t protocol);

/// As pickles, PyTorch's archives and safetensors files all write their numbers.
std::string little_endian(std::uint64_t value, std::size_t size);

}  // namespace baton::worker::server::pickle
