#include <fmt/core.h>
#include <gmock/gmock.h>

#include <boost/mp11/algorithm.hpp>

#include "protocol/envelope.hpp"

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

TEST(Wire, EveryMessageSurvivesARoundTrip) {
  boost::mp11::mp_for_each<Message>([](const Message& message) {
    const Frames frames = request(1, message);
    EXPECT_EQ(opened(frames).body.index(), message.index()) << frames[0];
    EXPECT_EQ(request(1, opened(frames).body), frames);
  });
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
      {{header("dance", "{}")}, "unknown message type 'dance'"},
      {{header("hello", R"({"role": "trainer"})")}, "'index' is missing"},
      {{header("hello", R"({"role": "chef", "index": 0})")}, "hello.role: unknown value 'chef'"},
      {{header("hello", R"({"role": "task", "index": 1e99})")}, "hello.index: expected a whole number"},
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
