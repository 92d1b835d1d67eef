#include <unordered_set>

#include "api/boundary.hpp"
#include "api/report.hpp"

namespace plait::api {
namespace {

// Graphviz reads backslashes and HTML entities in a label, and limits its length.
std::string dot_label(std::string_view label) {
  constexpr size_t kLongest = 500;
  std::string out = "label=\"";
  for (const char c : printable(label.substr(0, kLongest))) {
    out += c == '&' ? "&amp;" : c == '"' ? "\\\"" : c == '\\' ? "\\\\" : std::string(1, c);
  }
  return out + '"';
}

// An op that several steps compute is drawn in the first.
void draw_part(const Report::Part& part, size_t index, std::string& out) {
  const std::string refusal = part.program ? "" : ", unsupported: " + part.partition.reason;
  out +=
      text("  subgraph cluster_", index, " {\n    ", dot_label(text("partition ", index, refusal)),
           part.program ? ";\n" : "; style=dashed; color=firebrick;\n");
  std::unordered_set<const graph::Op*> drawn;
  const auto draw_ops = [&](const Ops& ops, std::string_view indent) {
    const size_t before = drawn.size();
    for (const graph::Op* op : ops) {
      if (!drawn.insert(op).second) continue;
      out += text(indent, "op", op->id, " [", dot_label(label_of(*op)), "];\n");
    }
    return drawn.size() > before;
  };
  for (size_t number = 0; number < part.steps.size(); ++number) {
    constexpr std::string_view kColours[] = {"palegreen", "lightblue", "gray90"};
    const StepView& step = part.steps[number];
    out += text("    subgraph cluster_", index, "_", number, " {\n      ",
                dot_label(label_of(step, number)),
                "; style=filled; fillcolor=", kColours[static_cast<int>(step.report.kind)], ";\n");
    // Graphviz leaves out an empty cluster.
    if (!draw_ops(step.ops, "      "))
      out += text("      step", index, "_", number, " [style=invis];\n");
    out += "    }\n";
  }
  draw_ops(part.ops, "    ");
  out += "  }\n";
}

void draw_edges(const graph::Graph& graph, std::string& out) {
  std::unordered_map<graph::TensorId, std::string> sources;
  const auto draw_port = [&](std::string_view prefix, graph::TensorId id) {
    out += text("  ", prefix, id, " [shape=plaintext, ", dot_label(label_of(graph.tensors.at(id))),
                "];\n");
    return text(prefix, id);
  };
  const auto draw_edge = [&](graph::TensorId id, const std::string& target) {
    if (!sources.contains(id)) sources.emplace(id, draw_port("in", id));
    out += text("  ", sources[id], " -> ", target, ";\n");
  };
  for (const graph::Op& op : graph.ops) {
    for (const graph::TensorId id : op.inputs) draw_edge(id, text("op", op.id));
    for (const graph::TensorId id : op.outputs) sources[id] = text("op", op.id);
  }
  for (const graph::TensorId id : graph.outputs) draw_edge(id, draw_port("out", id));
}

}  // namespace

std::string report_as_dot(const Report& report) {
  std::string out = "digraph plait {\n  labeljust=l;\n  node [shape=box, style=rounded];\n";
  for (size_t index = 0; const Report::Part& part : report.parts) draw_part(part, index++, out);
  draw_edges(report.graph, out);
  return out + "}\n";
}

}  // namespace plait::api
