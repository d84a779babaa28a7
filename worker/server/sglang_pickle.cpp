#include "worker/server/sglang_pickle.hpp"

#include <fmt/core.h>

#include <limits>

namespace baton::worker::server::pickle {
namespace {

constexpr char kProtocol = '\x80';
constexpr char kStop = '.';
constexpr char kMark = '(';
constexpr char kNone = 'N';
constexpr char kTrue = '\x88';
constexpr char kFalse = '\x89';
constexpr char kInt32 = 'J';
constexpr char kLong = '\x8a';
constexpr char kText = 'X';
constexpr char kBytes = '\x8e';
constexpr char kTuple = 't';
constexpr char kEmptyList = ']';
constexpr char kAppend = 'e';
constexpr char kEmptyDict = '}';
constexpr char kSetItems = 'u';
constexpr char kGlobal = 'c';
constexpr char kCall = 'R';
constexpr char kPersistent = 'Q';

Value counted(char opcode, std::size_t count_size, std::string_view data) {
  return {(opcode + little_endian(data.size(), count_size)).append(data)};
}

std::string marked(const std::vector<Value>& items) {
  std::string code{kMark};
  for (const Value& item : items) {
    code += item.code;
  }
  return code;
}

}  // namespace

Value none() { return {{kNone}}; }
Value boolean(bool value) { return {{value ? kTrue : kFalse}}; }

Value integer(std::uint64_t value) {
  return value <= std::numeric_limits<std::int32_t>::max()
             ? Value{kInt32 + little_endian(value, sizeof(std::int32_t))}
             : long_integer(little_endian(value, sizeof(value)) + '\0');
}

Value long_integer(std::string_view bytes) { return counted(kLong, 1, bytes); }
Value text(std::string_view utf8) { return counted(kText, sizeof(std::uint32_t), utf8); }
Value bytes(std::string_view data) { return counted(kBytes, sizeof(std::uint64_t), data); }
Value tuple(const std::vector<Value>& items) { return {marked(items) + kTuple}; }
Value list(const std::vector<Value>& items) { return {kEmptyList + marked(items) + kAppend}; }

Value dict(std::initializer_list<std::pair<std::string_view, Value>> entries) {
  std::string code{kEmptyDict, kMark};
  for (const auto& [key, value] : entries) {
    code.append(text(key).code).append(value.code);
  }
  return {std::move(code) + kSetItems};
}

Value global(std::string_view module, std::string_view name) {
  return {fmt::format("{}{}\n{}\n", kGlobal, module, name)};
}

Value call(const Value& function, const std::vector<Value>& arguments) {
  return {function.code + tuple(arguments).code + kCall};
}

Value persistent(const Value& id) { return {id.code + kPersistent}; }

std::string dump(const Value& value, std::uint8_t protocol) {
  return kProtocol + little_endian(protocol, 1) + value.code + kStop;
}

std::string little_endian(std::uint64_t value, std::size_t size) {
  std::string data(size, '\0');
  for (char& byte : data) {
    byte = static_cast<char>(value & 0xFFU);
    value >>= 8U;
  }
  return data;
}

}  // namespace baton::worker::server::pickle
