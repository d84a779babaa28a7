baton_library(worker
  agent.cpp arena.cpp blocked_experts.cpp gate.cpp intake.cpp lifecycle.cpp loan.cpp memory_server.cpp
  peers.cpp relay.cpp remote_source.cpp scale_share.cpp sources.cpp staging.cpp steps.cpp supervisor.cpp torch_engine.cpp
  weight_copy.cpp workbench.cpp
  hosts/directory.cpp
  server/backlog.cpp server/call.cpp server/caller.cpp server/http.cpp server/input_checks.cpp
  server/launch.cpp
  server/server_engine.cpp server/session.cpp server/vllm.cpp server/window_buffer.cpp
  server/sglang.cpp server/sglang_bucket.cpp server/sglang_checkpoint.cpp server/sglang_generation.cpp
  server/sglang_greeting.cpp server/sglang_launch.cpp server/sglang_pickle.cpp server/sglang_update.cpp
  stream/chunk_store.cpp stream/delta.cpp stream/depot.cpp stream/image.cpp stream/links.cpp stream/mirror.cpp
  stream/mirror_source.cpp stream/reader.cpp stream/trainer_tap.cpp
  transport/lane.cpp transport/shared_memory.cpp transport/transport.cpp transport/turns.cpp)
target_link_libraries(baton_worker
  PUBLIC baton_memory baton_process baton_protocol baton_weights Boost::json spdlog::spdlog)

baton_library(keeper keeper/keeper.cpp keeper/visit.cpp keeper/ward.cpp)
target_link_libraries(baton_keeper PUBLIC baton_process baton_protocol spdlog::spdlog)

add_executable(baton-worker main.cpp)
target_compile_definitions(baton-worker PRIVATE BATON_VERSION="${PROJECT_VERSION}")
target_link_libraries(baton-worker PRIVATE baton_keeper baton_worker CLI11::CLI11)

if(BATON_HAS_CUDA)
  # The toolkit often has no NCCL, and PyTorch's wheel brings one.
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${Python_SITELIB}/nvidia/nccl/include ${CUDAToolkit_INCLUDE_DIRS})
endif()
if(BATON_HAS_CUDA AND NCCL_INCLUDE_DIR)
  target_sources(baton_worker PRIVATE transport/nccl.cpp)
  target_compile_definitions(baton_worker PRIVATE BATON_HAS_NCCL)
  target_include_directories(baton_worker SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(baton_worker PRIVATE CUDA::cudart_static)
elseif(BATON_HAS_CUDA)
  message(NOTICE "Building without NCCL, as nccl.h was not found. Set NCCL_INCLUDE_DIR to move weights between GPUs.")
endif()
