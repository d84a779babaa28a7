#pragma once

// Each message's fields, for the codec alone: describing them is slow to compile.

#include <boost/describe/class.hpp>

#include "protocol/messages.hpp"

namespace baton::protocol {

BOOST_DESCRIBE_STRUCT(Fault, (), (at, worker, version, action, seconds, role))
BOOST_DESCRIBE_STRUCT(Ok, (), ())
BOOST_DESCRIBE_STRUCT(Error, (), (code, message, key))
BOOST_DESCRIBE_STRUCT(Address, (), (worker, host, endpoint, folder))
BOOST_DESCRIBE_STRUCT(Hello, (), (role, index, address))
BOOST_DESCRIBE_STRUCT(Sample, (), (id, row, seed, prompt, response, logprobs, versions, finish))
BOOST_DESCRIBE_STRUCT(Sampling, (), (max_new_tokens, temperature, top_p, stop_tokens))
BOOST_DESCRIBE_STRUCT(Generate, (), (samples, sampling, more))
BOOST_DESCRIBE_STRUCT(Samples, (), (samples))
BOOST_DESCRIBE_STRUCT(Logprobs, (), (tokens, candidates))
BOOST_DESCRIBE_STRUCT(LogprobValues, (), (values))
BOOST_DESCRIBE_STRUCT(Prepare, (), (job))
BOOST_DESCRIBE_STRUCT(Input, (), (key, digest))
BOOST_DESCRIBE_STRUCT(Prepared, (),
                      (model_folder, manifest, quantization_config, rows, longest_prompt, stop_tokens,
                       kv_bytes_per_token, probe, gpu_memory, train_folder, inputs, plugins, eval_rows))
BOOST_DESCRIBE_STRUCT(Describe, (), (job))
BOOST_DESCRIBE_STRUCT(Described, (), (manifest, quantization_config, kv_bytes_per_token, gpu_memory))
BOOST_DESCRIBE_STRUCT(TakePrompts, (), (position, count, eval_set))
BOOST_DESCRIBE_STRUCT(Prompt, (), (row, tokens))
BOOST_DESCRIBE_STRUCT(Prompts, (), (prompts))
BOOST_DESCRIBE_STRUCT(Score, (), (samples, eval_set, notes, version))
BOOST_DESCRIBE_STRUCT(Scores, (), (rewards, outcomes, cause, filtered, metrics))
BOOST_DESCRIBE_STRUCT(TakeTurn, (), (sample, eval_set))
BOOST_DESCRIBE_STRUCT(TurnTaken, (), (tokens, finish, max_new_tokens, stop_tokens, note))
BOOST_DESCRIBE_STRUCT(CancelSamples, (), (ids))
BOOST_DESCRIBE_STRUCT(ScoredGroup, (), (samples, scores))
BOOST_DESCRIBE_STRUCT(SaveSamples, (), (file, step, eval_set, groups))
BOOST_DESCRIBE_STRUCT(CarriedGroup, (), (position, begun, passes, samples, notes))
BOOST_DESCRIBE_STRUCT(CarriedGroups, (), (groups))
BOOST_DESCRIBE_STRUCT(EngineRank, (), (rank, parallel, rendezvous, startup_timeout_s))
BOOST_DESCRIBE_STRUCT(Server, (),
                      (kind, python, plugins, url, options, transport, parallel, devices, context, kv_tokens,
                       kv_bytes, sleeps, log))
BOOST_DESCRIBE_STRUCT(Streaming, (), (workers))
BOOST_DESCRIBE_STRUCT(Start, (),
                      (device, threads, python, spill_folder, model_folder, dtype, manifest,
                       quantization_config, moe_layout, max_batch, asleep, bucket_bytes, timeout_s, digest,
                       probe, probe_tolerance, faults, engine, trainer, source, feeds, trainer_command,
                       trainer_directory, engine_rank, other_sources, server, streaming, shadow))
BOOST_DESCRIBE_STRUCT(StopEngine, (), ())
BOOST_DESCRIBE_STRUCT(StartEngine, (), (rendezvous, faults))
BOOST_DESCRIBE_STRUCT(Strike, (), (role, blow))
BOOST_DESCRIBE_STRUCT(LoadModel, (),
                      (model_folder, dtype, device, moe_layout, max_batch, manifest, offsets, memory_socket,
                       shard, rendezvous, startup_timeout_s, timeout_s))
BOOST_DESCRIBE_STRUCT(PauseGeneration, (), (version, abort))
BOOST_DESCRIBE_STRUCT(Flush, (), ())
BOOST_DESCRIBE_STRUCT(ProbeArena, (), (arena, text))
BOOST_DESCRIBE_STRUCT(SwapArena, (), (version, arena))
BOOST_DESCRIBE_STRUCT(Swapped, (), (version, seconds, recomputed_tokens))
BOOST_DESCRIBE_STRUCT(DropShadow, (), ())
BOOST_DESCRIBE_STRUCT(Itinerary, (), (round, from_trainers, relays, addresses))
BOOST_DESCRIBE_STRUCT(UpdateWeights, (), (version, itinerary))
BOOST_DESCRIBE_STRUCT(Traffic, (), (read, experts_read, expert_payload_written, expert_scales_written))
BOOST_DESCRIBE_STRUCT(Streamed, (), (bytes, full_bytes))
BOOST_DESCRIBE_STRUCT(Updated, (), (digest, traffic, streamed))
BOOST_DESCRIBE_STRUCT(ContinueGeneration, (), (version))
BOOST_DESCRIBE_STRUCT(Sleep, (), (version, tags, keep_weights))
BOOST_DESCRIBE_STRUCT(WakeUp, (), (version, tags))
BOOST_DESCRIBE_STRUCT(Status, (), ())
BOOST_DESCRIBE_STRUCT(WorkerStatus, (), (gate_open, version, phase, asleep))
BOOST_DESCRIBE_STRUCT(ServiceStatus, (), (gate_open, version, phase, asleep, obstacle, engines))
BOOST_DESCRIBE_STRUCT(PhaseStarted, (), (version, phase))
BOOST_DESCRIBE_STRUCT(PhaseEnded, (), (version, phase, status, seconds))
BOOST_DESCRIBE_STRUCT(FaultFired, (), (fault))
BOOST_DESCRIBE_STRUCT(ProcessExited, (), (role, clean, how, killed))
BOOST_DESCRIBE_STRUCT(Welcome, (),
                      (job, ranks, device, version, model_folder, manifest, probe, rendezvous, served_folder,
                       quantization_config, checkpoint, worker, stop_tokens))
BOOST_DESCRIBE_STRUCT(NextBatch, (), ())
BOOST_DESCRIBE_STRUCT(Group, (), (samples, rewards))
BOOST_DESCRIBE_STRUCT(Batch, (), (step, groups, temperature, logprob_convention))
BOOST_DESCRIBE_STRUCT(Finished, (), (output_folder))
BOOST_DESCRIBE_STRUCT(Fingerprint, (), (tensors, values))
BOOST_DESCRIBE_STRUCT(Publish, (), (version, metrics, fingerprints, saves_checkpoints, republishes))
BOOST_DESCRIBE_STRUCT(SaveCheckpoint, (), (version, folder))
BOOST_DESCRIBE_STRUCT(StoredFile, (), (name, bytes))
BOOST_DESCRIBE_STRUCT(CheckpointSaved, (), (files))
BOOST_DESCRIBE_STRUCT(Republish, (), (version))
BOOST_DESCRIBE_STRUCT(GivingUp, (), (message, bad_input))
BOOST_DESCRIBE_STRUCT(Leave, (), ())
BOOST_DESCRIBE_STRUCT(OfferWeights, (), (version, memory_socket, known_revision))
BOOST_DESCRIBE_STRUCT(Part, (), (offsets, shape))
BOOST_DESCRIBE_STRUCT(SharedPlace, (), (file, inode, offset))
BOOST_DESCRIBE_STRUCT(OfferedTensor, (), (name, dtype, shape, same_as, part, place))
BOOST_DESCRIBE_STRUCT(Offer, (), (revision, tensors, probe))
BOOST_DESCRIBE_STRUCT(Fill, (), (version, bucket, pieces, digest))
BOOST_DESCRIBE_STRUCT(DigestPieces, (), (fill))
BOOST_DESCRIBE_STRUCT(Filled, (), (digests))
BOOST_DESCRIBE_STRUCT(OpenTransport, (), (ticket))
BOOST_DESCRIBE_STRUCT(FillScales, (), (fill))
BOOST_DESCRIBE_STRUCT(OfferMirror, (), (source, round, from_trainers, upstream, version, known_revision))
BOOST_DESCRIBE_STRUCT(HoldChunks, (), (source, round, chunks))
BOOST_DESCRIBE_STRUCT(ChunksHeld, (), (digests, streamed))
BOOST_DESCRIBE_STRUCT(ChunkBase, (), (version, digest))
BOOST_DESCRIBE_STRUCT(SendChunk, (), (source, round, chunk, base))
BOOST_DESCRIBE_STRUCT(Chunk, (), (digest, base, words))
BOOST_DESCRIBE_STRUCT(Heartbeat, (), ())
BOOST_DESCRIBE_STRUCT(StartWorker, (), ())
BOOST_DESCRIBE_STRUCT(StopWorker, (), ())
BOOST_DESCRIBE_STRUCT(Leaving, (), (preempted))

}  // namespace baton::protocol
