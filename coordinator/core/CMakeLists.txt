baton_library(core
  core.cpp leases.cpp rollout.cpp setup.cpp stages.cpp step_record.cpp trainers.cpp turn.cpp waits.cpp)
target_link_libraries(baton_core PUBLIC baton_job baton_protocol PRIVATE baton_process baton_weights)
