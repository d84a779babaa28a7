// Joins a job as all its devices, and prints the times of update rounds and of bare exchanges as JSON.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include "bench/crowd/crowd.hpp"
#include "process/limits.hpp"

namespace baton::bench {
namespace {

double seconds_for(const std::function<void()>& work) {
  const protocol::Instant start = protocol::Clock::now();
  work();
  return protocol::to_seconds(protocol::Clock::now() - start);
}

void measure(const std::filesystem::path& run_dir, int rounds) {
  process::allow_open_files();
  const protocol::Invitation invitation = protocol::read_invitation(protocol::invitation_file(run_dir));
  // The last device is the trainer's.
  const int workers = static_cast<int>(invitation.open.size()) - 1;
  BareExchange plain(workers, std::nullopt);
  BareExchange encrypted(workers, protocol::make_keys());
  Crowd crowd(invitation);
  // The first round also tells the workers each other's addresses.
  crowd.publish();
  crowd.await_batch();
  const std::vector<Wave> waves = crowd.publish_and_record();
  std::uint64_t messages = 0;
  for (const Wave& wave : waves) {
    messages += workers * (1 + wave.answers.size());
  }
  std::vector<std::string> rows;
  for (int round = 0; round < rounds; ++round) {
    crowd.await_batch();
    const double plain_s = seconds_for([&] { plain.run(waves); });
    const double encrypted_s = seconds_for([&] { encrypted.run(waves); });
    const std::uint64_t before = crowd.messages();
    const double baton_s = seconds_for([&] { crowd.publish(); });
    rows.push_back(fmt::format(
        R"({{"baton_s": {}, "plain_s": {}, "encrypted_s": {}, "messages": {}, "bare_messages": {}}})",
        baton_s, plain_s, encrypted_s, crowd.messages() - before, messages));
  }
  fmt::print("[{}]\n", fmt::join(rows, ", "));
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) try {
  CLI::App app("The workers of `scripts/bench scale`");
  std::string run_dir;
  int rounds = 1;
  app.add_option("run_dir", run_dir)->required();
  app.add_option("rounds", rounds)->required();
  CLI11_PARSE(app, argc, argv);
  baton::bench::measure(run_dir, rounds);
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
