#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "protocol/envelope.hpp"
#include "tests/fuzz/targets.hpp"
#include "tests/protocol/random_message.hpp"

namespace baton::fuzz {
namespace {

using namespace protocol;

/// UTF-8 has no such byte.
constexpr char kBetweenFrames = '\xff';

bool check(std::string_view input) {
  const auto outcome = decode(split(input, kBetweenFrames));
  if (const auto* malformed = std::get_if<Malformed>(&outcome)) {
    const Envelope answer{.body = Error{ErrorCode::malformed, malformed->reason}, .reply_to = malformed->id};
    require(std::holds_alternative<Decoded>(decode(encode("hub", answer))), "a refusal can be read");
    require(malformed->reason.size() < 1000, "a refusal is short");
    return false;
  }
  const auto& [incarnation, envelope] = std::get<Decoded>(outcome);
  require(std::holds_alternative<Decoded>(decode(encode(incarnation, envelope))),
          "what was accepted can be passed on");
  return true;
}

Inputs seeds() {
  Inputs inputs;
  for (std::size_t type = 0; type < std::variant_size_v<Message>; ++type) {
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      Frames frames = encode("seed", Envelope::request(RequestId{seed}, random_message(type, seed)));
      for (std::string& frame : frames) {
        std::ranges::replace(frame, kBetweenFrames, '\0');
      }
      inputs.push_back(fmt::to_string(fmt::join(frames, std::string_view(&kBetweenFrames, 1))));
    }
  }
  return inputs;
}

}  // namespace

Target wire_target() { return {check, seeds}; }

}  // namespace baton::fuzz
