#include "api/boundary.hpp"
#include "api/report.hpp"

namespace plait::api {
namespace {

std::string counted(size_t count, std::string_view noun) {
  return text(count, " ", noun, count == 1 ? "" : "s");
}

void append_part(const Report& report, const Report::Part& part, std::string& out) {
  if (!part.program) {
    out += text("unsupported, left to the host: ", label_of(part.ops),
                "\n  reason: ", printable(part.partition.reason), "\n");
    return;
  }
  const BuildReport& built = part.program->plan.executable->report();
  out += text(counted(part.ops.size(), "op"), " in ", counted(part.steps.size(), "step"), " on ",
              built.target, "\n");
  for (const graph::TensorId id : part.partition.inputs) {
    out += text("  input  ", label_of(report.graph.tensors.at(id)), "\n");
  }
  for (const graph::TensorId id : part.partition.outputs) {
    out += text("  output ", label_of(report.graph.tensors.at(id)), "\n");
  }
  out +=
      text("  nthr: ", report.nthr, "\n  scratchpad: ", built.scratchpad_bytes, " bytes (arena ",
           built.arena_bytes, ", each slot ", built.slot_bytes, ")\n  order: ", built.order, "\n");
  for (size_t number = 0; const StepView& step : part.steps) {
    out += text("  ", label_of(step, number++), "\n    kernel: ", step.kernel, "\n");
    if (!step.ops.empty()) out += text("    ops: ", label_of(step.ops), "\n");
    if (!step.report.note.empty()) out += text("    note: ", printable(step.report.note), "\n");
  }
}

}  // namespace

std::string label_of(const graph::Op& op) {
  return printable(op.name.empty() ? text(op.kind, " ", op.id) : text(op.kind, " '", op.name, "'"));
}

std::string label_of(const Ops& ops) {
  constexpr size_t kShown = 24;
  std::string out;
  for (size_t i = 0; i < std::min(ops.size(), kShown); ++i) {
    out += text(i > 0 ? ", " : "", label_of(*ops[i]));
  }
  return ops.size() > kShown ? text(out, " and ", ops.size() - kShown, " more") : out;
}

std::string label_of(const graph::Tensor& tensor) {
  return text(printable(key_of(tensor)), ": ", tensor.dtype ? name_of(*tensor.dtype) : "?",
              tensor.shape ? text(*tensor.shape) : "[?]");
}

std::string label_of(const StepView& step, size_t number) {
  return text("step ", number, ": ", name_of(step.report.kind), " ", step.report.what);
}

std::string report_as_text(const Report& report) {
  std::string out;
  for (const auto& [name, value] : report.dimensions) {
    out += text("dimension ", printable(name), " = ", value, "\n");
  }
  for (size_t number = 0; const Report::Part& part : report.parts) {
    out += text("partition ", number++, ": ");
    append_part(report, part, out);
  }
  return out;
}

}  // namespace plait::api
