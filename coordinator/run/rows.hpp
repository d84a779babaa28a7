#pragma once

#include <string>

#include "coordinator/core/records.hpp"

// The rows of a run's logs, each as one line of JSON.
namespace baton::coordinator {

/// A `baton run` begins.
struct RunBegun {
  protocol::Version version;
  bool resumed;
};

std::string event_row(const RunBegun& begun);
std::string event_row(const core::PhaseRecord& record);
std::string event_row(const core::UpdateRecord& record);
std::string event_row(const core::SwapRecord& record);
std::string event_row(const core::SamplesRecord& record);
std::string event_row(const core::FilteredRecord& record);
std::string event_row(const core::EvalRecord& record);
std::string event_row(const core::LeaseRecord& record);
std::string event_row(const core::RecoveryRecord& record);
std::string event_row(const core::DeviceRecord& record);
std::string event_row(const core::CatchUpRecord& record);
std::string event_row(const protocol::Fault& fault);
std::string event_row(const core::UnfiredFault& unfired);
std::string event_row(const core::StepRecord& record);
std::string event_row(const core::Checkpoint& checkpoint);
std::string event_row(const core::Alarm& alarm);
std::string event_row(const core::End& end);

std::string metrics_row(const core::StepRecord& record);
std::string eval_row(const core::EvalRecord& record);

/// The `t` of a row that is written now.
double seconds_since_1970();

}  // namespace baton::coordinator
