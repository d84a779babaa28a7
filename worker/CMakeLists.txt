baton_library(worker
  agent.cpp arena.cpp gate.cpp intake.cpp lifecycle.cpp memory_server.cpp peers.cpp steps.cpp
  torch_engine.cpp weight_copy.cpp)
target_link_libraries(baton_worker
  PUBLIC baton_memory baton_process baton_protocol baton_weights spdlog::spdlog)

add_executable(baton-worker main.cpp)
target_link_libraries(baton-worker PRIVATE baton_worker CLI11::CLI11)
install(TARGETS baton-worker)
