#pragma once

#include <optional>
#include <string>

namespace baton::protocol {

/// A run's two CURVE key pairs, as Z85 text. Whoever listens is the server, and admits that one client key.
struct Keys {
  std::string server_public;
  std::string server_secret;
  std::string client_public;
  std::string client_secret;
};

Keys make_keys();

/// A ZeroMQ endpoint, and the keys that guard it.
struct Endpoint {
  std::string text;
  std::optional<Keys> keys;
};

}  // namespace baton::protocol
