#include "process/janitor.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "tests/process/family.hpp"

namespace baton::process {
namespace {

/// A process that has a janitor and a family, and then waits to be killed.
class Owner {
 public:
  Owner() {
    std::ofstream(folder / "socket").put('\n');
    pid_ = ::fork();
    if (pid_ == 0) {
      ::setpgid(0, 0);
      const Janitor janitor(folder);
      Loop loop;
      Children children(loop);
      children.spawn(family.head(), [](const Exit&) {});
      loop.run_until([] { return false; });
    }
  }
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;

  ~Owner() {
    kill();
    EXPECT_TRUE(eventually([&] { return !std::filesystem::exists(folder); }));
  }

  /// With its whole process group.
  void kill() {
    if (const pid_t pid = std::exchange(pid_, 0); pid > 0) {
      ::kill(-pid, SIGKILL);
      ::waitpid(pid, nullptr, 0);
    }
  }

  Family family;
  std::filesystem::path folder = make_new_folder(testing::TempDir() + "janitor");

 private:
  pid_t pid_;
};

TEST(Janitor, EndsTheDescendantsOfAKilledOwnerAndNoOneElses) {
  Owner killed;
  const Owner other;
  ASSERT_EQ(killed.family.running() + other.family.running(), 8);
  ::kill(killed.family.members()[2], SIGSTOP);
  killed.kill();
  EXPECT_TRUE(eventually([&] { return !std::filesystem::exists(killed.folder); }));
  EXPECT_EQ(killed.family.running(), 0);
  EXPECT_EQ(other.family.running(), 4);
  EXPECT_TRUE(std::filesystem::exists(other.folder));
}

TEST(Janitor, KeepsNoLockAndIsGoneWithItsOwner) {
  const std::string path = fmt::format("{}janitor-lock-{}", testing::TempDir(), ::getpid());
  const int first = ::open(path.c_str(), O_CREAT | O_RDWR, 0600);
  const int second = ::open(path.c_str(), O_RDWR);
  ASSERT_EQ(::flock(first, LOCK_EX), 0);
  const auto children = [] { return std::ranges::count(take_census(), ::getpid(), &Process::parent); };
  const auto before = children();
  {
    const Janitor janitor(path);
    ::close(first);
    EXPECT_TRUE(eventually([&] { return ::flock(second, LOCK_EX | LOCK_NB) == 0; }));
    EXPECT_EQ(children(), before + 1);
  }
  ::close(second);
  EXPECT_EQ(children(), before);
  EXPECT_FALSE(std::filesystem::exists(path));
}

}  // namespace
}  // namespace baton::process
