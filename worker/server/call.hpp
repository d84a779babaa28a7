#pragma once

#include <array>
#include <boost/json/value.hpp>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace baton::worker::server {

inline constexpr unsigned kOk = 200;
inline constexpr unsigned kNotFound = 404;
inline constexpr unsigned kWrongMethod = 405;

struct Reply {
  unsigned status;
  std::string body;

  /// Throws if the body is not whole JSON.
  boost::json::value json() const;
};

struct Call;
using Calls = std::vector<Call>;

/// One HTTP request. It is sent once and never repeated, as some kill a server the second time.
struct Call {
  /// Such as "POST /pause?mode=abort".
  std::string route;
  /// Null for none.
  boost::json::value body;
  /// Reads the reply, and gives the calls that must follow at once. It throws to fail the call.
  std::function<Calls(const Reply&)> then;
  /// Otherwise `then` sees only a 200 that has no error inside.
  bool sees_failures = false;
};

Calls operator+(Calls first, const Calls& second);

/// The start of a server's text, on one line and in ASCII, since the wire takes only whole UTF-8.
std::string excerpt(std::string_view text);

/// Why a reply is a failure, in the server's own words, or nothing.
std::optional<std::string> failure_in(const Reply& reply);

/// The named member. Throws, naming it, if there is none.
const boost::json::value& member(const boost::json::value& object, std::string_view name);

/// A `then` that wants this value under this name.
std::function<Calls(const Reply&)> expect(std::string name, boost::json::value value);

/// The first three numbers of a text such as "0.5.15.post1", of which those that it lacks are 0.
std::array<int, 3> parse_release(std::string_view version);

}  // namespace baton::worker::server
