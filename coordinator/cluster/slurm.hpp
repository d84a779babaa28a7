#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/hardware.hpp"

namespace baton::cluster {

/// As a task of the job sees it.
struct Node {
  std::string name;
  std::string address;
  int cores;
  std::uint64_t memory;
  std::vector<std::uint64_t> gpu_memory;
};

struct Allocation {
  /// In the order in which tasks are dealt to them.
  std::vector<Node> nodes;

  /// What every node has at least.
  Node least() const;
  /// This machine's address for the nodes: loopback if it is the only one.
  std::string own_address() const;
};

/// Nothing outside an allocation. The first call runs `baton describe-node` on every node, and must come
/// before this process has children. Throws job::BadInput, naming the node, if one cannot be used.
const std::optional<Allocation>& slurm_allocation();

/// The line that `slurm_allocation` reads.
std::string describe_node();

/// The command that runs a program so many times on each node, as one step.
std::vector<std::string> srun(std::size_t nodes, std::size_t tasks_per_node,
                              const std::vector<std::string>& program);

}  // namespace baton::cluster
