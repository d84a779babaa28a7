#include "coordinator/job/yaml_writer.hpp"

#include <fmt/core.h>
#include <yaml-cpp/emitter.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cctype>

#include "coordinator/job/scalars.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;

/// Always has a point, without which YAML 1.1 readers take 1e-06 for text and all take 1 for an integer.
std::string number_text(double number) {
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) {
    text.insert(std::min(text.find('e'), text.size()), ".0");
  }
  return text;
}

void write_text(YAML::Emitter& out, std::string_view text) {
  const bool is_simple = std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-./").find(static_cast<char>(c)) != std::string_view::npos;
  });
  if (!is_simple || parse_boolean(text) || parse_number(text) || text == "None") {
    out << YAML::DoubleQuoted;
  }
  out << std::string(text);
}

void write(YAML::Emitter& out, const json::value& value) {
  if (const json::object* const members = value.if_object()) {
    out << (members->empty() ? YAML::Flow : YAML::Block) << YAML::BeginMap;
    for (const auto& member : *members) {
      write_text(out << YAML::Key, member.key());
      write(out << YAML::Value, member.value());
    }
    out << YAML::EndMap;
  } else if (const json::array* const items = value.if_array()) {
    out << (items->empty() ? YAML::Flow : YAML::Block) << YAML::BeginSeq;
    for (const json::value& item : *items) {
      write(out, item);
    }
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    write_text(out, value.get_string());
  } else if (value.is_null()) {
    out << YAML::LowerNull << YAML::Null;
  } else {
    out << (value.is_double() ? number_text(value.get_double()) : json::serialize(value));
  }
}

}  // namespace

std::string write_yaml(const json::value& value) {
  YAML::Emitter out;
  write(out, value);
  return fmt::format("{}\n", out.c_str());
}

}  // namespace baton::job
