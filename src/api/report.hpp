// What `explain` says: gathered once as JSON, and drawn from that as text or DOT.
#pragma once

#include "formats/json.hpp"

struct plait_plan;

namespace plait::api {

using formats::Json;

// Each step of a bound plan: its kind, what it computes, its kernel, its note and its ops.
Json describe_steps(const plait_plan& plan);

std::string report_as_text(const Json& report);
std::string report_as_dot(const Json& report);

// "MatMul 'qk'", or "MatMul 3" for an op without a name.
std::string op_label(const Json& op);
// The labels of the first few, joined by commas.
std::string op_labels(const Json& ops);

}  // namespace plait::api
