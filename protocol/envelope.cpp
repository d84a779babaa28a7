#include "protocol/envelope.hpp"

#include <fmt/core.h>

#include <boost/core/typeinfo.hpp>
#include <cctype>

namespace baton::protocol {
namespace {

template <class T>
std::string snake_case_name() {
  const std::string qualified = boost::core::demangled_name(BOOST_CORE_TYPEID(T));
  std::string name;
  for (const char letter : qualified.substr(qualified.rfind(':') + 1)) {
    if (std::isupper(letter) != 0 && !name.empty()) {
      name += '_';
    }
    name += static_cast<char>(std::tolower(letter));
  }
  return name;
}

template <class... T>
std::vector<std::string> names_in(const std::variant<T...>& /*any*/) {
  return {snake_case_name<T>()...};
}

}  // namespace

std::string name_of(const Peer& peer) {
  return peer.role == PeerRole::task ? "the task process"
                                     : fmt::format("{} {}", name_of(peer.role), peer.index);
}

std::string_view type_of(const Message& message) {
  static const std::vector<std::string> names = names_in(message);
  return names[message.index()];
}

std::string failure_in(const Message& reply) {
  const auto* error = std::get_if<Error>(&reply);
  return error != nullptr ? error->message : fmt::format("unexpected reply '{}'", type_of(reply));
}

}  // namespace baton::protocol
