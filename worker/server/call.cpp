#include "worker/server/call.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <charconv>

namespace baton::worker::server {
namespace {

namespace json = boost::json;

constexpr std::size_t kLongestQuote = 500;

const json::value* find_member(const json::value& value, std::string_view name) {
  return value.is_object() ? value.get_object().if_contains(name) : nullptr;
}

std::string words_in(const json::value& body) {
  for (const std::string_view name : {"error", "message", "detail"}) {
    if (const json::value* inner = find_member(body, name)) {
      return words_in(*inner);
    }
  }
  return body.is_string() ? std::string(body.get_string()) : json::serialize(body);
}

bool holds_an_error(const json::value& body) {
  const auto at = [&](std::string_view name) {
    const json::value* found = find_member(body, name);
    return found != nullptr ? *found : json::value();
  };
  return !at("error").is_null() || at("success") == false || at("object") == "error";
}

}  // namespace

std::string excerpt(std::string_view text) {
  std::string line(text.substr(0, kLongestQuote));
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' ' || c > '~'; }, ' ');
  return text.size() > kLongestQuote ? line + "..." : line;
}

json::value Reply::json() const {
  boost::system::error_code error;
  json::value parsed = json::parse(body, error);
  if (error) {
    throw std::runtime_error(
        fmt::format("its reply of {} bytes is not whole JSON: {}", body.size(), excerpt(body)));
  }
  return parsed;
}

Calls operator+(Calls first, const Calls& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::optional<std::string> failure_in(const Reply& reply) {
  boost::system::error_code not_json;
  const json::value body = json::parse(reply.body, not_json);
  if (reply.status == kOk && !holds_an_error(body)) {
    return std::nullopt;
  }
  return fmt::format("status {}{}: {}", reply.status, reply.status == kOk ? ", with an error inside" : "",
                     excerpt(not_json ? reply.body : words_in(body)));
}

const json::value& member(const json::value& object, std::string_view name) {
  const json::value* found = find_member(object, name);
  if (found == nullptr) {
    throw std::runtime_error(
        fmt::format("its reply has no '{}': {}", name, excerpt(json::serialize(object))));
  }
  return *found;
}

std::function<Calls(const Reply&)> expect(std::string name, json::value value) {
  return [name = std::move(name), value = std::move(value)](const Reply& reply) -> Calls {
    if (const json::value found = member(reply.json(), name); found != value) {
      throw std::runtime_error(fmt::format("its reply has {} {}, not {}", name,
                                           excerpt(json::serialize(found)), json::serialize(value)));
    }
    return {};
  };
}

std::array<int, 3> parse_release(std::string_view version) {
  std::array<int, 3> numbers{};
  for (int& number : numbers) {
    const char* end = std::from_chars(version.begin(), version.end(), number).ptr;
    version = end != version.end() && *end == '.' ? std::string_view(end + 1, version.end()) : "";
  }
  return numbers;
}

}  // namespace baton::worker::server
