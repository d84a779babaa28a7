#include "tests/simulation/trainer.hpp"

#include "tests/simulation/tokens.hpp"

namespace baton::simulation {
namespace {

using namespace protocol;
using core::Holding;

constexpr Exit kRaised{false, "exited with status 1"};

Holding holding_of(Tag tag) { return tag == Tag::weights ? Holding::trainer_weights : Holding::optimizer; }

/// A sum, so that it does not matter how the groups are shared among ranks.
std::uint64_t gradient_of(const Batch& batch) {
  std::uint64_t sum = 0;
  for (const protocol::Group& group : batch.groups) {
    for (std::size_t index = 0; index < group.samples.size(); ++index) {
      const Sample& sample = group.samples[index];
      sum += mix(hash_of_context(sample, sample.response.size()),
                 static_cast<std::uint64_t>(group.rewards.at(index)));
    }
  }
  return sum;
}

}  // namespace

void Trainer::on_request(RequestId id, Message request) {
  queue_work([this, id, request = std::move(request)] {
    const auto* save = std::get_if<SaveCheckpoint>(&request);
    if (save != nullptr) {
      world_.disk.folders.at(save->folder)[file_name()].reset();
    }
    const Luck luck =
        world_.meet(Site::in, peer(), type_of(request), save != nullptr ? kLongWork : kShortWork);
    after(luck.time, [this, id, request, luck] {
      // A trainer refuses to republish tensors that it no longer has.
      const ErrorCode code = std::holds_alternative<Republish>(request) && world_.shape.timing % 2 == 0
                                 ? ErrorCode::refused
                                 : ErrorCode::failed;
      reply(id, luck.kind == Kind::fail ? Error{code, "it raised"} : serve(request, luck));
      end_work();
    });
  });
}

Message Trainer::serve(const Message& request, const Luck& luck) {
  if (const auto* sleep = std::get_if<Sleep>(&request)) {
    for (const Tag tag : sleep->tags) {
      release(holding_of(tag));
      offered_ = tag == Tag::weights ? std::nullopt : offered_;
    }
  } else if (const auto* wake = std::get_if<WakeUp>(&request)) {
    for (const Tag tag : wake->tags) {
      hold(holding_of(tag));
    }
  } else if (const auto* save = std::get_if<SaveCheckpoint>(&request);
             save != nullptr && world_.shape.saves_checkpoints != 0) {
    world_.disk.folders.at(save->folder)[file_name()] = weights_;
    return CheckpointSaved{{{file_name()}}};
  } else if (const auto* again = std::get_if<Republish>(&request);
             again != nullptr && world_.shape.republishes != 0 && again->version == version_ &&
             holds(Holding::trainer_weights)) {
    // A loop that waits in publish changes nothing. If it has slept for a server before any copy has passed,
    // there is no digest that would show it.
    const bool changed = luck.kind == Kind::garble && (!in_publish_ || world_.shape.servers == 0);
    offered_ = offered_.value_or(changed ? ~weights_ : weights_);
    world_.judge.count(Branch::republish);
  } else {
    violate("protocol", "{} is sent a '{}' that it cannot serve", name_of(peer()), type_of(request));
  }
  return Ok{};
}

void Trainer::on_reply(const Message& reply) {
  queue_work([this, reply] { take_reply(reply); });
}

void Trainer::take_reply(const Message& reply) {
  offered_.reset();
  in_publish_ = false;
  if (const auto* welcome = std::get_if<Welcome>(&reply)) {
    load(*welcome);
  } else if (const auto* batch = std::get_if<Batch>(&reply)) {
    train(*batch);
  } else if (std::holds_alternative<Finished>(reply)) {
    save_model();
  } else if (const auto* error = std::get_if<Error>(&reply)) {
    error->code == ErrorCode::failed ? exit(kRaised) : give_up("JobError: refused");
  } else if (leaving_) {
    compute("exit", kShortWork, [this](const Luck&) { exit({true, "exited with status 0"}); });
  } else {
    compute("after_publish", kShortWork, [this](const Luck&) { wait_for(NextBatch{}); });
  }
}

void Trainer::load(const Welcome& welcome) {
  version_ = welcome.version;
  group_ = &world_.group_at(welcome.rendezvous, welcome.ranks);
  group_->join(*this, world_.setup.job.trainer.timeout, [this, folder = welcome.checkpoint](auto met) {
    if (!met) {
      return give_up("RuntimeError: the ranks did not meet");
    }
    hold(Holding::trainer_weights);
    hold(Holding::optimizer);
    compute("load", kLongWork, [this, folder](const Luck&) { folder ? restore(*folder) : publish(); });
  });
}

void Trainer::restore(const std::string& folder) {
  const std::optional<Weights> saved = world_.disk.folders[folder][file_name()];
  if (!saved) {
    violate("checkpoint", "{} is sent to {}, where its file is not whole", name_of(peer()), folder);
  }
  compute("load_checkpoint", kShortWork, [this, saved](const Luck& luck) {
    weights_ = luck.kind == Kind::garble ? ~*saved : *saved;
    publish();
  });
}

void Trainer::train(const Batch& batch) {
  require_awake("train");
  compute("train", kLongWork, [this, gradient = gradient_of(batch)](const Luck&) {
    group_->all_reduce(*this, gradient, world_.setup.job.trainer.timeout, [this](auto sum) {
      if (!sum) {
        return give_up("RuntimeError: connection closed by peer");
      }
      version_ = next(version_);
      weights_ = mix(weights_, *sum);
      world_.judge.trained(version_, weights_);
      publish();
    });
  });
}

void Trainer::publish() {
  offered_ = weights_;
  in_publish_ = true;
  wait_for(Publish{.version = version_,
                   .saves_checkpoints = world_.shape.saves_checkpoints != 0,
                   .republishes = world_.shape.republishes != 0});
}

void Trainer::save_model() {
  require_awake("save the model");
  const bool writes = peer().index == 0;
  if (writes) {
    world_.disk.model.reset();
  }
  compute("save_model", kLongWork, [this, writes](const Luck&) {
    if (writes) {
      world_.disk.model = weights_;
    }
    leaving_ = true;
    wait_for(Leave{});
  });
}

void Trainer::compute(std::string_view what, Span span, std::function<void(const Luck&)> then) {
  const Luck luck = world_.meet(Site::in, peer(), what, span);
  after(luck.time, [this, luck, then = std::move(then)] {
    luck.kind == Kind::fail ? give_up("RuntimeError: it raised") : then(luck);
  });
}

void Trainer::wait_for(Message request) {
  ask(std::move(request));
  end_work();
}

void Trainer::give_up(const char* error) {
  send(Envelope::notice(GivingUp{error}));
  after(world_.meet(Site::in, peer(), "exit", kShortWork).time, [this] { exit(kRaised); });
}

void Trainer::require_awake(std::string_view work) const {
  if (!holds(Holding::trainer_weights) || !holds(Holding::optimizer)) {
    violate("lease", "{} is asked to {} while it is asleep", name_of(peer()), work);
  }
}

std::string Trainer::file_name() const { return "rank-" + std::to_string(peer().index); }

}  // namespace baton::simulation
