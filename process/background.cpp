#include "process/background.hpp"

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>

namespace baton::process {

namespace asio = boost::asio;

struct Background::State {
  asio::thread_pool thread{1};
};

Background::Background(Loop& loop) : loop_(loop), state_(std::make_unique<State>()) {}

Background::~Background() = default;

void Background::run(std::function<void()> work, std::function<void(Failure)> then) {
  asio::post(state_->thread, [&io = loop_.io(), work = std::move(work), then = std::move(then)]() mutable {
    Failure failure;
    try {
      work();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    asio::post(io, [then = std::move(then), failure = std::move(failure)] { then(failure); });
  });
}

}  // namespace baton::process
