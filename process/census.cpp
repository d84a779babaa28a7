#include "process/census.hpp"

#include <cctype>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

namespace baton::process {

Processes take_census() {
  Processes everyone;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    if (std::isdigit(entry.path().filename().native().front()) == 0) {
      continue;
    }
    std::string line;
    std::getline(std::ifstream(entry.path() / "stat"), line, '\0');
    // The line reads "pid (name) state parent ...", and the name may hold anything.
    std::istringstream rest(line.substr(line.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (rest >> state >> parent) {
      everyone.push_back({std::stoi(line), parent, state == 'Z'});
    }
  }
  return everyone;
}

Processes families(const Processes& everyone, const std::function<bool(const Process&)>& chosen) {
  Processes found;
  std::multimap<pid_t, Process> others_by_parent;
  for (const Process& process : everyone) {
    if (chosen(process)) {
      found.push_back(process);
    } else {
      others_by_parent.emplace(process.parent, process);
    }
  }
  for (std::size_t index = 0; index < found.size(); ++index) {
    while (auto child = others_by_parent.extract(found[index].pid)) {
      found.push_back(child.mapped());
    }
  }
  return found;
}

void kill_all(const Processes& processes) {
  for (const Process& process : processes) {
    ::kill(process.pid, SIGKILL);
  }
}

}  // namespace baton::process
