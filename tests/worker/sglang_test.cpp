#include <gmock/gmock.h>

#include <boost/json/serialize.hpp>

#include "tests/scenario/scenario.hpp"
#include "worker/server/dialect.hpp"
#include "worker/server/sglang_pickle.hpp"
#include "worker/server/sglang_update.hpp"

namespace baton::worker::server {
namespace {

using namespace std::string_literals;
using kernels::DType;

constexpr std::uint64_t kGiB = 1U << 30U;

TEST(Pickle, AnIntegerStaysPositiveAtEveryWidth) {
  EXPECT_EQ(pickle::integer(0).code, "J\0\0\0\0"s);
  EXPECT_EQ(pickle::integer(2 * kGiB - 1).code, "J\xff\xff\xff\x7f");
  EXPECT_EQ(pickle::integer(2 * kGiB).code, "\x8a\x09\0\0\0\x80\0\0\0\0\0"s);
  EXPECT_EQ(pickle::integer(~std::uint64_t{0}).code, "\x8a\x09" + std::string(8, '\xff') + '\0');
}

TEST(Pickle, TextAndBytesAreCountedAndNeverEscaped) {
  EXPECT_EQ(pickle::text("é\n").code, "X\3\0\0\0é\n"s);
  EXPECT_EQ(pickle::bytes(std::string(258, '\0')).code, "\x8e\2\1"s + std::string(6 + 258, '\0'));
}

TEST(Pickle, ContainersAndCallsNest) {
  using namespace pickle;
  const Value nested = call(global("m", "f"), {list({none(), tuple({})}), dict({{"k", boolean(true)}})});
  EXPECT_EQ(dump(nested, 4), "\x80\4cm\nf\n(](N(te}(X\1\0\0\0k\x88utR."s);
}

/// No GPU is needed to say what one would be sent. test_sglang_release.py gives the script to SGLang itself.
class SglangOnGpus : public testing::Test {
 protected:
  scenario::Lines execute(const scenario::Words& words) {
    const std::map<std::string, std::function<Calls()>> steps{
        {"greet", [&] { return dialect_->greet(); }},
        {"sleep", [&] { return dialect_->sleep_kv_cache() + dialect_->sleep_weights(/*keep=*/false); }},
        {"wake_weights", [&] { return dialect_->wake_weights(); }},
        {"wake_kv_cache", [&] { return dialect_->wake_kv_cache(); }},
        {"begin", [&] { return dialect_->begin_update(); }},
        {"load",
         [&] {
           dialect_->stage(windows_[0]);
           return dialect_->load(windows_[0]);
         }},
        {"end", [&] { return dialect_->end_update(protocol::Version{3}); }}};
    return words[0] == "launch" ? dialect_->command(30000).arguments : answer(steps.at(words[0])());
  }

  static scenario::Lines answer(const Calls& calls) {
    scenario::Lines lines;
    for (const Call& call : calls) {
      lines.push_back(call.route + (call.body.is_null() ? "" : " " + boost::json::serialize(call.body)));
      const Reply reply{call.sees_failures ? 405U : 200U, R"({"success": true, "status": "ok",
          "version": "1.0.1", "tp_size": 2, "ep_size": 2, "pp_size": 1, "dp_size": 1, "device": "cuda",
          "dtype": "bfloat16", "speculative_algorithm": null, "preferred_sampling_params": null,
          "enable_memory_saver": true, "enable_weights_cpu_backup": false, "max_req_input_len": 4098})"};
      std::ranges::copy(answer(call.then ? call.then(reply) : Calls{}), std::back_inserter(lines));
    }
    return lines;
  }

  protocol::Start settings_{
      .device = "cuda:0",
      .model_folder = "model",
      .dtype = "bfloat16",
      .quantization_config = {R"({"quant_method": "compressed-tensors"})"},
      .max_batch = 64,
      .timeout_s = 60,
      .server = protocol::Server{.kind = "sglang",
                                 .transport = "tensor",
                                 .parallel = {R"({"ranks": 2, "tp": 2, "ep": 2, "mlp_tp": 2, "o_proj_tp": 2,
                                     "lm_head_tp": 2, "embedding_tp": 2, "expert_placement": "linear"})"},
                                 .devices = {"cuda:0", "cuda:1"},
                                 .context = 4096,
                                 .kv_tokens = 65536,
                                 .sleeps = true}};
  std::unique_ptr<memory::Region> buffer_ = memory::reserve_region("cpu", 5 * kGiB);
  std::vector<weights::Window> windows_{{{"up.weight_packed", DType::int32, {4, 2}, 256, 32, 0},
                                         {"up.weight_scale", DType::bfloat16, {4, 1}, 4 * kGiB, 8, 1}}};
  Loading loading_{*buffer_, memory::IpcTicket{std::string(63, '\0') + '\xff', "0a1b"}, "", windows_, "a/b"};
  std::unique_ptr<Dialect> dialect_ = speak_sglang(settings_, loading_);
};

TEST_F(SglangOnGpus, Scenario) {
  scenario::check("tests/worker/sglang_on_gpus.txt", [&](const auto& words) { return execute(words); });
}

TEST_F(SglangOnGpus, AnOlderReleasesOtherRanksAreAwaitedBeforeTheBufferIsWrittenAgain) {
  const sglang::Traits traits{.hooks = sglang::Hooks::post_process};
  sglang::Updater updater(settings_, loading_, traits);
  updater.stage(windows_[0]);
  EXPECT_THAT(answer(updater.load(windows_[0])),
              testing::ElementsAre(testing::HasSubstr("flattened_bucket"), testing::HasSubstr("/release"),
                                   testing::EndsWith(R"(["gARdLg==","gARdLg=="]})")));
}

TEST_F(SglangOnGpus, EachLaunchHasAKeyOfItsOwnThatNoCommandLineShows) {
  const process::Command command = dialect_->command(30000);
  EXPECT_EQ(command.environment.at("SGLANG_ADMIN_API_KEY"), dialect_->key());
  EXPECT_NE(speak_sglang(settings_, loading_)->key(), dialect_->key());
  EXPECT_THAT(command.arguments, testing::Each(testing::Not(testing::HasSubstr(dialect_->key()))));
}

TEST_F(SglangOnGpus, AWakeThatFailedIsNotRepeatedToAServerThatMightDieOfIt) {
  execute({"sleep"});
  ASSERT_EQ(dialect_->wake_weights().size(), 1);
  EXPECT_THAT([&] { dialect_->wake_weights(); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("needs a restart")));
}

}  // namespace
}  // namespace baton::worker::server
