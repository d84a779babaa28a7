#include <fmt/core.h>
#include <gmock/gmock.h>

#include <fstream>

#include "process/loop.hpp"
#include "protocol/hub.hpp"
#include "protocol/invitation.hpp"
#include "protocol/network.hpp"
#include "protocol/time.hpp"

namespace baton::protocol {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::chrono::seconds kPatience{60};

/// A hub that also listens on a loopback port, with keys.
class KeysTest : public testing::Test {
 protected:
  ~KeysTest() override {
    fs::remove(path);
    fs::remove(file);
  }

  Answer knock_with(std::optional<Keys> offered) const {
    return knock({door, std::move(offered)}, kPatience);
  }

  void expect_invitation_refused(const std::string& cause) {
    EXPECT_THAT([&] { read_invitation(file); }, ThrowsMessage<std::invalid_argument>(HasSubstr(cause)));
  }

  std::string path = fmt::format("/tmp/baton-test-{}", new_incarnation());
  fs::path file = path + ".json";
  process::Loop loop;
  Keys keys = make_keys();
  Hub hub{loop.io(), "ipc://" + path, [this](Peer peer, const Envelope& envelope) {
            hub.send(peer, Envelope::reply(*envelope.id, Ok{}));
          }};
  std::string door = hub.listen({"tcp://127.0.0.1:*", keys});
};

TEST_F(KeysTest, TheListedKeyIsServedBesideTheUnixSocket) {
  std::vector<std::string> replies;
  const auto note = [&](const Envelope& reply) { replies.emplace_back(type_of(reply.body)); };
  Uplink far(loop.io(), {door, keys}, note);
  Uplink near(loop.io(), {"ipc://" + path}, note);
  for (int index = 0; Uplink * uplink : {&far, &near}) {
    hub.expect({PeerRole::worker, index});
    uplink->send(Envelope::request(RequestId{1}, Hello{PeerRole::worker, index++}));
  }
  loop.set_alarm(Clock::now() + kPatience, [] { throw std::runtime_error("no reply came"); });
  loop.run_until([&] { return replies.size() == 2; });
  EXPECT_THAT(replies, testing::Each("ok"));
}

TEST_F(KeysTest, AnyOtherClientIsTurnedAway) {
  EXPECT_EQ(knock_with(keys), Answer::admitted);
  EXPECT_NE(knock_with(std::nullopt), Answer::admitted);

  Keys stranger = make_keys();
  EXPECT_EQ(knock_with(stranger), Answer::wrong_server_key);
  stranger.server_public = keys.server_public;
  EXPECT_EQ(knock_with(stranger), Answer::unlisted_key);
  stranger.client_public = keys.client_public;
  EXPECT_NE(knock_with(stranger), Answer::admitted);
}

TEST_F(KeysTest, NothingListensOnTcpWithoutKeysOrOnABusyPort) {
  EXPECT_THAT([&] { hub.listen({"tcp://127.0.0.1:*"}); },
              ThrowsMessage<std::runtime_error>(HasSubstr("it has no keys")));
  EXPECT_THAT([&] { hub.listen({door, keys}); },
              ThrowsMessage<std::runtime_error>(HasSubstr(door + ": Address already in use")));
}

TEST_F(KeysTest, AnInvitationIsReadOnlyIfItIsPrivateWholeAndOfThisProtocol) {
  expect_invitation_refused("No such file");
  Invitation invitation{.protocol = kProtocolVersion, .address = "127.0.0.1", .port = 7, .keys = keys};
  write_invitation(file, invitation);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(read_invitation(file).keys.client_secret, keys.client_secret);

  fs::permissions(file, fs::perms::group_read, fs::perm_options::add);
  expect_invitation_refused("others can open it");

  invitation.keys.client_secret.pop_back();
  write_invitation(file, invitation);
  expect_invitation_refused("is damaged");

  std::ofstream(file) << R"({"protocol": 2})";
  expect_invitation_refused("speaks protocol 2, and this baton-worker speaks 1");
}

}  // namespace
}  // namespace baton::protocol
