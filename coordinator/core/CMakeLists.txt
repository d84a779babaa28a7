baton_library(core
  answers.cpp arrivals.cpp calls.cpp catch_up.cpp core.cpp dealing.cpp digests.cpp draft.cpp endings.cpp engine_plan.cpp
  engines.cpp evaluation.cpp faults.cpp hardware.cpp host_plan.cpp itineraries.cpp launches.cpp leases.cpp lineup.cpp
  memory_plan.cpp model.cpp plan.cpp reachable_faults.cpp recovery.cpp rehearsal.cpp rollouts.cpp rollouts_engines.cpp
  rollouts_task.cpp routes.cpp server_plan.cpp setup.cpp shadow.cpp snapshot.cpp stages.cpp step_record.cpp step_samples.cpp
  streams.cpp summary.cpp traffic.cpp trainers.cpp turn.cpp waits.cpp)
target_link_libraries(baton_core PUBLIC baton_job baton_protocol baton_weights PRIVATE baton_process)
