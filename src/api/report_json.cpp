#include "api/report.hpp"

namespace plait::api {
namespace {

using formats::JsonWriter;

void put_ops(const Ops& ops, JsonWriter& json) {
  json.key("ops").open('[');
  for (const graph::Op* op : ops) {
    json.open('{').key("id").put(op->id).key("name").put(op->name);
    json.key("kind").put(op->kind).close('}');
  }
  json.close(']');
}

void put_tensors(const graph::Graph& graph, const std::vector<graph::TensorId>& ids,
                 JsonWriter& json) {
  json.open('[');
  for (const graph::TensorId id : ids) {
    const graph::Tensor& tensor = graph.tensors.at(id);
    json.open('{').key("id").put(id).key("name").put(key_of(tensor)).key("dtype");
    (tensor.dtype ? json.put(name_of(*tensor.dtype)) : json.put_null()).key("shape");
    (tensor.shape ? json.put_all(*tensor.shape) : json.put_null()).close('}');
  }
  json.close(']');
}

void put_part(const Report& report, const Report::Part& part, JsonWriter& json) {
  json.open('{').key("supported").put(part.program != nullptr);
  json.key("reason").put(part.partition.reason);
  put_ops(part.ops, json);
  put_tensors(report.graph, part.partition.inputs, json.key("inputs"));
  put_tensors(report.graph, part.partition.outputs, json.key("outputs"));
  if (part.program) {
    const BuildReport& built = part.program->plan.executable->report();
    json.key("nthr").put(report.nthr).key("target").put(built.target).key("order").put(built.order);
    json.key("scratchpad_bytes").put(built.scratchpad_bytes);
    json.key("arena_bytes").put(built.arena_bytes).key("slot_bytes").put(built.slot_bytes);
    json.key("peak_live_bytes").put(built.peak_live_bytes);
  }
  json.key("steps").open('[');
  for (const StepView& step : part.steps) {
    put_step_members(step, json.open('{'));
    json.close('}');
  }
  json.close(']').close('}');
}

}  // namespace

void put_step_members(const StepView& step, JsonWriter& json) {
  json.key("kind").put(name_of(step.report.kind)).key("what").put(step.report.what);
  json.key("kernel").put(step.kernel).key("note").put(step.report.note);
  put_ops(step.ops, json.key("stage").put(step.report.stage));
}

std::string report_as_json(const Report& report) {
  int64_t scratchpad_bytes = 0;
  for (const Report::Part& part : report.parts) {
    if (!part.program) continue;
    scratchpad_bytes =
        std::max(scratchpad_bytes, part.program->plan.executable->report().scratchpad_bytes);
  }
  JsonWriter json;
  json.open('{').key("device").put(report.device).key("nthr").put(report.nthr);
  json.key("scratchpad_bytes").put(scratchpad_bytes).key("dimensions").open('{');
  for (const auto& [name, value] : report.dimensions) json.key(name).put(value);
  put_tensors(report.graph, report.graph.inputs, json.close('}').key("inputs"));
  put_tensors(report.graph, report.graph.outputs, json.key("outputs"));
  json.key("partitions").open('[');
  for (const Report::Part& part : report.parts) put_part(report, part, json);
  return json.close(']').close('}').text() + "\n";
}

}  // namespace plait::api
