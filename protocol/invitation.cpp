#include "protocol/invitation.hpp"

#include <fmt/core.h>

#include <boost/describe/class.hpp>
#include <boost/json.hpp>
#include <cstring>
#include <fstream>

#include "protocol/envelope.hpp"

namespace baton::protocol {

BOOST_DESCRIBE_STRUCT(Keys, (), (server_public, server_secret, client_public, client_secret))
BOOST_DESCRIBE_STRUCT(Invitation, (),
                      (protocol, address, port, keys, lease_s, startup_timeout_s, launched, open))

namespace {

namespace json = boost::json;

constexpr std::size_t kKeyLetters = 40;
constexpr std::size_t kMaxBytes = std::size_t{1} << 20U;

Invitation parse(const std::string& text, const std::string& file) {
  boost::system::error_code error;
  const json::value value = json::parse(text, error);
  if (const json::value* spoken = value.find_pointer("/protocol", error);
      spoken != nullptr && *spoken != kProtocolVersion) {
    throw std::invalid_argument(
        fmt::format("the job in {} speaks protocol {}, and this baton-worker speaks {}. Use one release of "
                    "Baton on all hosts",
                    file, json::serialize(*spoken), kProtocolVersion));
  }
  const auto invitation = json::try_value_to<Invitation>(value);
  const auto is_whole = [](const Keys& keys) {
    return std::ranges::all_of(
        std::array{keys.server_public, keys.server_secret, keys.client_public, keys.client_secret},
        [](const std::string& key) { return key.size() == kKeyLetters; });
  };
  if (!invitation || !is_whole(invitation->keys)) {
    throw std::invalid_argument(fmt::format("{} is damaged, or is not a job's invitation", file));
  }
  return *invitation;
}

}  // namespace

Endpoint Invitation::endpoint() const { return {fmt::format("tcp://{}:{}", address, port), keys}; }

void write_invitation(const std::filesystem::path& file, const Invitation& invitation) {
  using enum std::filesystem::perms;
  const std::string draft = file.string() + ".draft";
  if (!(std::ofstream(draft) << json::value_from(invitation) << std::flush)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + draft);
  }
  std::filesystem::permissions(draft, owner_read | owner_write);
  std::filesystem::rename(draft, file);
}

Invitation read_invitation(const std::filesystem::path& file) {
  using enum std::filesystem::perms;
  std::ifstream input(file);
  if (!input) {
    throw std::invalid_argument(
        fmt::format("cannot read {}: {}. It is there while a job that takes other hosts runs", file.string(),
                    std::strerror(errno)));
  }
  if ((std::filesystem::status(file).permissions() & (group_all | others_all)) != none) {
    throw std::invalid_argument(
        fmt::format("{} holds the job's keys, and others can open it. Give it mode 600", file.string()));
  }
  std::string text(kMaxBytes, '\0');
  text.resize(input.read(text.data(), std::ssize(text)).gcount());
  return parse(text, file);
}

}  // namespace baton::protocol
