#include <fmt/core.h>
#include <gmock/gmock.h>

#include "protocol/envelope.hpp"
#include "tests/protocol/random_message.hpp"

namespace baton::protocol {
namespace {

using testing::HasSubstr;

Frames request(std::uint64_t id, Message body, std::string_view incarnation = "first") {
  return encode(incarnation, Envelope::request(RequestId{id}, std::move(body)));
}

Envelope opened(const Frames& frames) { return std::get<Decoded>(decode(frames)).envelope; }

std::string header(std::string_view type, std::string_view body) {
  return fmt::format(R"({{"protocol": 1, "incarnation": "first", "id": 7, "type": "{}", "body": {}}})", type,
                     body);
}

TEST(Wire, EveryFieldOfEveryMessageSurvivesARoundTrip) {
  for (std::size_t type = 0; type < std::variant_size_v<Message>; ++type) {
    for (std::uint64_t seed = 0; seed < 100; ++seed) {
      const Message message = random_message(type, seed);
      const Frames frames = request(seed, message);
      const auto outcome = decode(frames);
      ASSERT_TRUE(std::holds_alternative<Decoded>(outcome)) << std::get<Malformed>(outcome).reason;
      const Envelope& envelope = std::get<Decoded>(outcome).envelope;
      ASSERT_EQ(envelope.id, RequestId{seed});
      ASSERT_TRUE(alike(envelope.body, message)) << "seed " << seed << ": " << frames[0];
    }
  }
}

TEST(Wire, ArraysTravelAsRawFrames) {
  const Frames frames = request(3, Logprobs{{1, 258}, {}});
  EXPECT_THAT(frames,
              testing::ElementsAre(R"({"protocol":1,"incarnation":"first","id":3,"type":"logprobs","body":)"
                                   R"({"tokens":{"frame":1,"dtype":"int32"},)"
                                   R"("candidates":{"frame":2,"dtype":"int32"}}})",
                                   std::string("\1\0\0\0\2\1\0\0", 8), ""));
  EXPECT_EQ(std::get<Logprobs>(opened(frames).body).tokens, (Tokens{1, 258}));
}

TEST(Wire, TextStaysText) {
  const std::string text = "\"},\n\\ é";
  EXPECT_EQ(std::get<Error>(opened(request(1, Error{ErrorCode::failed, text})).body).message, text);
}

TEST(Wire, AMalformedMessageHasACause) {
  const std::string array = R"({"frame": 1, "dtype": "int32"})";
  const std::vector<std::pair<Frames, std::string>> cases{
      {{}, "header is absent"},
      {{"\x80\x04junk"}, "not JSON"},
      {{"[]"}, "expected an object"},
      {{std::string(100000, '[')}, "too deep"},
      {{std::string(kMaxHeaderBytes + 1, ' ')}, "over 67108864 bytes"},
      {{R"({"protocol": 2, "incarnation": "first", "type": "ok", "body": {}})"}, "protocol 2"},
      {request(1, Ok{}, std::string(1025, 'x')), "incarnation is over 1024 bytes"},
      {{header("dance", "{}")}, "unknown message type 'dance'"},
      {{header("hello", R"({"role": "trainer"})")}, "'index' is missing"},
      {{header("hello", R"({"role": "chef", "index": 0})")}, "hello.role: unknown value 'chef'"},
      {{header("hello", R"({"role": "task", "index": 1e99})")}, "hello.index: expected a whole number"},
      {{header("scores", R"({"rewards": [1e999]})")}, "scores.rewards: expected a number in range"},
      {{header("prepare", R"({"job": {"a": [-1e999]}})")}, "prepare.job: a number is out of range"},
      {{header("status", R"({"verbose": true})")}, "unknown field 'verbose'"},
      {{header("logprobs", fmt::format(R"({{"tokens": {0}, "candidates": {0}}})", array)), "1234"},
       "used twice"},
      {{header("logprobs", fmt::format(R"({{"tokens": {0}, "candidates": {0}}})", array)), "123"},
       "frame of int32"},
      {{header("logprob_values", fmt::format(R"({{"values": {}}})", array)), "1234"}, "frame of float32"},
  };
  for (const auto& [frames, cause] : cases) {
    EXPECT_THAT(std::get<Malformed>(decode(frames)).reason, HasSubstr(cause));
  }
  EXPECT_EQ(std::get<Malformed>(decode({header("dance", "{}")})).id, RequestId{7});
}

TEST(Wire, AMetricOutOfRangeIsNull) {
  const Envelope envelope = opened({header("publish", R"({"version": 1, "metrics": {"a": 1e999, "b": 2}})")});
  EXPECT_EQ(std::get<Publish>(envelope.body).metrics, (Metrics{{"a", std::nullopt}, {"b", 2}}));
}

TEST(Wire, NestingIsLimitedTo48Levels) {
  const auto nested = [](std::size_t levels) {
    return decode(request(1, Prepare{{std::string(levels - 2, '[') + std::string(levels - 2, ']')}}));
  };
  EXPECT_TRUE(std::holds_alternative<Decoded>(nested(48)));
  EXPECT_THAT(std::get<Malformed>(nested(49)).reason, HasSubstr("too deep"));
}

TEST(Wire, ALongNameIsCutWithoutBreakingTheReply) {
  std::string name = "x";
  for (int letter = 0; letter < 200; ++letter) {
    name += "é";
  }
  const std::string reason = std::get<Malformed>(decode({header(name, "{}")})).reason;
  EXPECT_LT(failure_in(opened(request(1, Error{ErrorCode::malformed, reason})).body).size(), name.size());
}

}  // namespace
}  // namespace baton::protocol
