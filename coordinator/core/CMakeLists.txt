baton_library(core
  core.cpp digests.cpp engine_plan.cpp hardware.cpp leases.cpp memory_plan.cpp model.cpp plan.cpp rollout.cpp
  setup.cpp stages.cpp step_record.cpp summary.cpp trainers.cpp turn.cpp waits.cpp)
target_sources(baton_core PRIVATE reachable_faults.cpp)
target_link_libraries(baton_core PUBLIC baton_job baton_protocol baton_weights PRIVATE baton_process)
