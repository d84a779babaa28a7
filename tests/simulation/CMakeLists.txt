baton_test(simulation "baton_cluster;baton_core;baton_worker;baton_invariants;baton_scenario"
  client.cpp coordinator.cpp coordinator_seats.cpp draw.cpp engine.cpp engine_decoding.cpp fate.cpp gate_watch.cpp
  group.cpp judge.cpp keeper.cpp process.cpp route_watch.cpp sample_watch.cpp script.cpp server.cpp setup.cpp
  simulation.cpp simulation_test.cpp soundness.cpp task.cpp tokens.cpp trainer.cpp worker.cpp worker_mirrors.cpp
  worker_steps.cpp world.cpp)
