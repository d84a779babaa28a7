#include <fmt/format.h>

#include <boost/describe/members.hpp>
#include <boost/json/serialize.hpp>
#include <boost/mp11/algorithm.hpp>
#include <cmath>

#include "protocol/arrays.hpp"
#include "protocol/envelope.hpp"
#include "protocol/fields.hpp"

namespace baton::protocol {
namespace {

/// Writes text directly, so that a Json field's numbers pass through with every digit as it was.
class Writer {
 public:
  Frames write_envelope(std::string_view incarnation, const Envelope& envelope) && {
    append(R"({{"protocol":{},"incarnation":{},)", kProtocolVersion, json_string(incarnation));
    if (envelope.id) {
      append(R"("id":{},)", *envelope.id);
    }
    if (envelope.reply_to) {
      append(R"("reply_to":{},)", *envelope.reply_to);
    }
    append(R"("type":"{}","body":)", type_of(envelope.body));
    std::visit([this](const auto& body) { write(body); }, envelope.body);
    frames_.front() = std::move(header_) + '}';
    return std::move(frames_);
  }

 private:
  template <class... Arguments>
  void append(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    fmt::format_to(std::back_inserter(header_), format, std::forward<Arguments>(arguments)...);
  }

  void close(char bracket) {
    if (header_.back() == ',') {
      header_.pop_back();
    }
    header_ += bracket;
  }

  template <class T>
  void write_member(std::string_view name, const T& value) {
    header_ += json_string(name) + ':';
    write(value);
    header_ += ',';
  }

  void write(const std::string& text) { header_ += json_string(text); }
  void write(const Json& json) { header_ += json.text; }
  void write(Version version) { append("{}", version); }
  void write(double number) { header_ += std::isfinite(number) ? fmt::to_string(number) : "null"; }

  template <class T>
  void write(const Array<T>& array) {
    append(R"({{"frame":{},"dtype":"{}"}})", frames_.size(), kArrayDType<T>);
    frames_.emplace_back(reinterpret_cast<const char*>(array.data()), array.size() * sizeof(T));
  }

  template <class T>
  void write(const std::optional<T>& value) {
    if (value) {
      write(*value);
    } else {
      header_ += "null";
    }
  }

  template <class T>
  void write(const std::vector<T>& items) {
    header_ += '[';
    for (const T& item : items) {
      write(item);
      header_ += ',';
    }
    close(']');
  }

  void write(const Metrics& metrics) {
    header_ += '{';
    for (const auto& [name, value] : metrics) {
      write_member(name, value);
    }
    close('}');
  }

  template <class T>
  void write(const T& value) {
    if constexpr (std::is_enum_v<T>) {
      append(R"("{}")", name_of(value));
    } else if constexpr (std::is_integral_v<T>) {
      append("{}", value);
    } else {
      header_ += '{';
      boost::mp11::mp_for_each<boost::describe::describe_members<T, boost::describe::mod_public>>(
          [&](auto member) { write_member(member.name, value.*member.pointer); });
      close('}');
    }
  }

  std::string header_;
  Frames frames_{1};
};

}  // namespace

Frames encode(std::string_view incarnation, const Envelope& envelope) {
  return Writer().write_envelope(incarnation, envelope);
}

std::string json_string(std::string_view text) {
  return boost::json::serialize(boost::json::string_view(text));
}

}  // namespace baton::protocol
