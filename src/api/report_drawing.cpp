// A report as text and as a Graphviz drawing. Users' names are escaped in both.
#include <unordered_map>

#include "api/boundary.hpp"
#include "api/report.hpp"

namespace plait::api {
namespace {

std::string shown(const Json& value) {
  return printable(value.is_string() ? value.get<std::string>() : value.dump());
}

std::string tensor_label(const Json& tensor) {
  return text(shown(tensor["name"]), ": ", tensor["dtype"].is_null() ? "?" : shown(tensor["dtype"]),
              tensor["shape"].is_null() ? "[?]" : text(tensor["shape"].get<Dims>()));
}

std::string counted(size_t count, std::string_view noun) {
  return text(count, " ", noun, count == 1 ? "" : "s");
}

std::string step_label(const Json& step, size_t index) {
  return text("step ", index, ": ", shown(step["kind"]), " ", shown(step["what"]));
}

void append_partition(const Json& part, size_t index, std::string& out) {
  if (!part["supported"]) {
    out += text("partition ", index, ": unsupported, left to the host: ", op_labels(part["ops"]),
                "\n  reason: ", shown(part["reason"]), "\n");
    return;
  }
  out += text("partition ", index, ": ", counted(part["ops"].size(), "op"), " in ",
              counted(part["steps"].size(), "step"), " on ", shown(part["target"]), "\n");
  for (const Json& tensor : part["inputs"]) out += text("  input  ", tensor_label(tensor), "\n");
  for (const Json& tensor : part["outputs"]) out += text("  output ", tensor_label(tensor), "\n");
  out += text("  nthr: ", shown(part["nthr"]), "\n  scratchpad: ", shown(part["scratchpad_bytes"]),
              " bytes (arena ", shown(part["arena_bytes"]), ", each slot ",
              shown(part["slot_bytes"]), ")\n  order: ", shown(part["order"]), "\n");
  for (size_t number = 0; const Json& step : part["steps"]) {
    out += text("  ", step_label(step, number++), "\n    kernel: ", shown(step["kernel"]), "\n");
    if (!step["ops"].empty()) out += text("    ops: ", op_labels(step["ops"]), "\n");
    if (step["note"] != "") out += text("    why: ", shown(step["note"]), "\n");
  }
}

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
void draw_partition(const Json& part, size_t index, std::string& out) {
  const bool supported = part["supported"];
  out += text("  subgraph cluster_", index, " {\n    ",
              dot_label(text("partition ", index,
                             supported ? "" : text(", unsupported: ", shown(part["reason"])))),
              supported ? ";\n" : "; style=dashed; color=firebrick;\n");
  std::unordered_map<uint64_t, bool> drawn;
  const auto draw_ops = [&](const Json& ops, std::string_view indent) {
    for (const Json& op : ops) {
      if (std::exchange(drawn[op["id"]], true)) continue;
      out += text(indent, "op", shown(op["id"]), " [", dot_label(op_label(op)), "];\n");
    }
  };
  for (size_t number = 0; const Json& step : part["steps"]) {
    const std::string_view colour = step["kind"] == "fused"        ? "palegreen"
                                    : step["kind"] == "decomposed" ? "lightblue"
                                                                   : "gray90";
    out += text("    subgraph cluster_", index, "_", number, " {\n      ",
                dot_label(step_label(step, number)), "; style=filled; fillcolor=", colour, ";\n");
    draw_ops(step["ops"], "      ");
    out += "    }\n";
    ++number;
  }
  draw_ops(part["ops"], "    ");
  out += "  }\n";
}

void draw_edges(const Json& report, std::string& out) {
  std::unordered_map<uint64_t, std::string> sources;
  for (const Json& tensor : report["inputs"]) {
    const std::string& node = sources[tensor["id"]] = "in" + shown(tensor["id"]);
    out += text("  ", node, " [shape=plaintext, ", dot_label(tensor_label(tensor)), "];\n");
  }
  const auto draw_edge = [&](const Json& tensor_id, const std::string& target) {
    const auto source = sources.find(tensor_id);
    if (source != sources.end()) out += text("  ", source->second, " -> ", target, ";\n");
  };
  for (const Json& part : report["partitions"]) {
    for (const Json& op : part["ops"]) {
      const std::string node = "op" + shown(op["id"]);
      for (const Json& id : op["inputs"]) draw_edge(id, node);
      for (const Json& id : op["outputs"]) sources[id] = node;
    }
  }
  for (const Json& tensor : report["outputs"]) {
    const std::string node = "out" + shown(tensor["id"]);
    out += text("  ", node, " [shape=plaintext, ", dot_label(tensor_label(tensor)), "];\n");
    draw_edge(tensor["id"], node);
  }
}

}  // namespace

std::string op_label(const Json& op) {
  return op["name"] == "" ? text(shown(op["kind"]), " ", shown(op["id"]))
                          : text(shown(op["kind"]), " '", shown(op["name"]), "'");
}

std::string op_labels(const Json& ops) {
  constexpr size_t kShown = 24;
  std::string out;
  for (size_t i = 0; i < std::min(ops.size(), kShown); ++i) {
    out += text(i > 0 ? ", " : "", op_label(ops[i]));
  }
  return ops.size() > kShown ? text(out, " and ", ops.size() - kShown, " more") : out;
}

std::string report_as_text(const Json& report) {
  std::string out;
  for (const auto& [name, value] : report["dimensions"].items()) {
    out += text("dimension ", printable(name), " = ", shown(value), "\n");
  }
  for (size_t index = 0; const Json& part : report["partitions"]) {
    append_partition(part, index++, out);
  }
  return out;
}

std::string report_as_dot(const Json& report) {
  std::string out = "digraph plait {\n  labeljust=l;\n  node [shape=box, style=rounded];\n";
  for (size_t index = 0; const Json& part : report["partitions"]) {
    draw_partition(part, index++, out);
  }
  draw_edges(report, out);
  return out + "}\n";
}

}  // namespace plait::api
