#include <fmt/core.h>

#include <algorithm>
#include <boost/describe/enum_from_string.hpp>
#include <boost/describe/members.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <boost/mp11/algorithm.hpp>
#include <cmath>
#include <cstring>
#include <stdexcept>

#include "protocol/arrays.hpp"
#include "protocol/envelope.hpp"
#include "protocol/fields.hpp"

namespace baton::protocol {
namespace {

namespace json = boost::json;

/// A roster remembers many of them.
constexpr std::size_t kMaxIncarnationBytes = 1024;

struct Header {
  int protocol;
  std::string incarnation;
  std::optional<RequestId> id;
  std::optional<RequestId> reply_to;
  std::string type;
  const json::value* body;
};
BOOST_DESCRIBE_STRUCT(Header, (), (protocol, incarnation, id, reply_to, type, body))

struct FrameReference {
  std::size_t frame;
  std::string dtype;
};
BOOST_DESCRIBE_STRUCT(FrameReference, (), (frame, dtype))

template <class T>
inline constexpr bool kMayBeAbsent = std::is_same_v<T, bool> || std::is_same_v<T, Metrics>;
template <class T>
inline constexpr bool kMayBeAbsent<std::optional<T>> = true;

/// The parser reads 1e999 as infinity, which JSON has no way to write.
bool is_finite(const json::value& value) {
  if (const auto* members = value.if_object()) {
    return std::ranges::all_of(*members, is_finite, [](const auto& entry) -> auto& { return entry.value(); });
  }
  if (const auto* items = value.if_array()) {
    return std::ranges::all_of(*items, is_finite);
  }
  return !value.is_double() || std::isfinite(value.get_double());
}

class Reader {
 public:
  explicit Reader(const Frames& frames) : frames_(frames), taken_(frames.size()) {}

  template <class T>
  void read_member(std::string_view name, const json::value& from, T& into) {
    path_.push_back(name);
    read(from, into);
    path_.pop_back();
  }

 private:
  [[noreturn]] void reject(std::string_view reason) const {
    std::string place;
    for (const std::string_view name : path_) {
      place += fmt::format("{}{:.64}", place.empty() ? "" : ".", name);
    }
    throw std::invalid_argument(fmt::format("{}: {}", place, reason));
  }

  template <class T>
  const T& require(const T* value, std::string_view kind) const {
    if (value == nullptr) {
      reject(fmt::format("expected {}", kind));
    }
    return *value;
  }

  void read(const json::value& from, bool& into) { into = require(from.if_bool(), "true or false"); }
  void read(const json::value& from, std::string& into) { into = require(from.if_string(), "a string"); }
  static void read(const json::value& from, const json::value*& into) { into = &from; }

  void read(const json::value& from, Json& into) {
    if (!is_finite(from)) {
      reject("a number is out of range");
    }
    into.text = json::serialize(from);
  }

  template <class T>
  void read(const json::value& from, Array<T>& into) {
    FrameReference reference{};
    read(from, reference);
    if (reference.frame == 0 || reference.frame >= frames_.size() || taken_[reference.frame]) {
      reject(fmt::format("frame {} is absent or used twice", reference.frame));
    }
    taken_[reference.frame] = true;
    const std::string& frame = frames_[reference.frame];
    if (reference.dtype != kArrayDType<T> || frame.size() % sizeof(T) != 0) {
      reject(fmt::format("expected a frame of {}", kArrayDType<T>));
    }
    into.resize(frame.size() / sizeof(T));
    frame.copy(reinterpret_cast<char*>(into.data()), frame.size());
  }

  template <class T>
  void read(const json::value& from, std::optional<T>& into) {
    if (!from.is_null()) {
      read(from, into.emplace());
    }
  }

  template <class T>
  void read(const json::value& from, std::vector<T>& into) {
    for (const json::value& item : require(from.if_array(), "a list")) {
      read(item, into.emplace_back());
    }
  }

  void read(const json::value& from, Metrics& into) {
    for (const auto& entry : require(from.if_object(), "an object")) {
      std::optional<double>& metric = into[entry.key()];
      if (!entry.value().is_double() || is_finite(entry.value())) {
        read_member(entry.key(), entry.value(), metric);
      }
    }
  }

  template <class T>
  void read(const json::value& from, T& into) {
    if constexpr (std::is_arithmetic_v<T>) {
      boost::system::error_code error;
      into = from.to_number<T>(error);
      if (error || !is_finite(from)) {
        reject(std::is_integral_v<T> ? "expected a whole number in range" : "expected a number in range");
      }
    } else if constexpr (boost::describe::has_describe_enumerators<T>::value) {
      const json::string& name = require(from.if_string(), "a string");
      if (!boost::describe::enum_from_string(name.c_str(), into)) {
        reject(fmt::format("unknown value '{:.64}'", name.c_str()));
      }
    } else if constexpr (std::is_enum_v<T>) {
      std::underlying_type_t<T> number{};
      read(from, number);
      into = T{number};
    } else {
      read_fields(require(from.if_object(), "an object"), into);
    }
  }

  template <class T>
  void read_fields(const json::object& from, T& into) {
    using Members = boost::describe::describe_members<T, boost::describe::mod_public>;
    for (const auto& entry : from) {
      bool known = false;
      boost::mp11::mp_for_each<Members>([&](auto member) { known = known || entry.key() == member.name; });
      if (!known) {
        reject(fmt::format("unknown field '{:.64}'", entry.key_c_str()));
      }
    }
    boost::mp11::mp_for_each<Members>([&](auto member) {
      auto& field = into.*member.pointer;
      if (const json::value* value = from.if_contains(member.name)) {
        read_member(member.name, *value, field);
      } else if (!kMayBeAbsent<std::remove_reference_t<decltype(field)>>) {
        reject(fmt::format("the field '{}' is missing", member.name));
      }
    });
  }

  const Frames& frames_;
  std::vector<bool> taken_;
  std::vector<std::string_view> path_;
};

Message blank_message(std::string_view type) {
  static const auto blanks = [] {
    std::map<std::string_view, Message> by_type;
    boost::mp11::mp_for_each<boost::mp11::mp_iota<std::variant_size<Message>>>([&](auto index) {
      const Message blank(std::in_place_index<index>);
      by_type.emplace(type_of(blank), blank);
    });
    return by_type;
  }();
  const auto found = blanks.find(type);
  if (found == blanks.end()) {
    throw std::invalid_argument(fmt::format("unknown message type '{:.64}'", type));
  }
  return found->second;
}

json::value parse_header(const Frames& frames) {
  if (frames.empty() || frames.front().size() > kMaxHeaderBytes) {
    throw std::invalid_argument(fmt::format("the header is absent or over {} bytes", kMaxHeaderBytes));
  }
  json::parse_options options;
  options.max_depth = kMaxNesting;
  boost::system::error_code error;
  json::value header = json::parse(frames.front(), error, {}, options);
  if (error) {
    throw std::invalid_argument(fmt::format("the header is not JSON: {}", error.message()));
  }
  return header;
}

}  // namespace

std::variant<Decoded, Malformed> decode(const Frames& frames) {
  Header header{};
  try {
    const json::value parsed = parse_header(frames);
    Reader reader(frames);
    reader.read_member("header", parsed, header);
    if (header.protocol != kProtocolVersion) {
      throw std::invalid_argument(
          fmt::format("protocol {} is not spoken here, only {}", header.protocol, kProtocolVersion));
    }
    if (header.incarnation.size() > kMaxIncarnationBytes) {
      throw std::invalid_argument(fmt::format("the incarnation is over {} bytes", kMaxIncarnationBytes));
    }
    if (header.id && header.reply_to) {
      throw std::invalid_argument("a message has an id or a reply_to, not both");
    }
    Message body = blank_message(header.type);
    std::visit([&](auto& fields) { reader.read_member(header.type, *header.body, fields); }, body);
    return Decoded{std::move(header.incarnation), {std::move(body), header.id, header.reply_to}};
  } catch (const std::invalid_argument& error) {
    return Malformed{error.what(), header.id};
  }
}

}  // namespace baton::protocol
