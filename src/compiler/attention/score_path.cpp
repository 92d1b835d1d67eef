#include "compiler/attention/score_path.hpp"

#include <algorithm>

namespace plait::compiler::attention {
namespace {

using ir::Expr;
using Kind = Instruction::Kind;

// These bound the work at each candidate, which keeps compiling linear in the graph's size.
constexpr size_t kMaxSearched = 96;
constexpr int kMaxInlined = 128, kMaxSourceDepth = 24;

bool keeps_elements(const ir::Node& node) {
  return ir::is<ir::Apply, ir::Cast, ir::Reshape, ir::Transpose>(node.op);
}

// The nodes that `end` reads element for element, nearest first.
template <class Stops>
std::vector<ir::NodeId> search(Expr end, const Stops& stops) {
  std::vector<ir::NodeId> found = {end.id()};
  for (size_t next = 0; next < found.size() && found.size() < kMaxSearched; ++next) {
    const Expr x(end.graph(), found[next]);
    if (stops(x) || !keeps_elements(x.node())) continue;
    for (const ir::NodeId arg : x.node().args) {
      if (!std::ranges::contains(found, arg)) found.push_back(arg);
    }
  }
  return found;
}

bool is_wide_real(DType dtype) { return dtype <= DType::f16; }

// Programs compute integers in s64, so a narrower result is wrapped before `reader` sees it. Sums
// of s32 positions that are only compared stay as they are, for the kernels to recognise as masks.
bool needs_wrapping(const Instruction& value, const Instruction& reader) {
  if (value.kind != Kind::apply || !is_integer(value.dtype) || value.dtype == DType::s64)
    return false;
  constexpr Fn kPositional[] = {Fn::add, Fn::sub, Fn::neg, Fn::mul, Fn::abs, Fn::lt, Fn::le};
  const bool positional = reader.kind == Kind::cast ? reader.dtype == DType::s64
                                                    : std::ranges::contains(kPositional, reader.fn);
  return value.dtype != DType::s32 || !positional;
}

}  // namespace

Expr unwidened(Expr x) {
  const bool widens = x.node().as<ir::Cast>() && x.dtype() == DType::f32;
  return widens && is_wide_real(x.arg(0).dtype()) ? x.arg(0) : x;
}

std::vector<Expr> find_starts(Expr end, bool (*is_start)(Expr)) {
  std::vector<Expr> starts;
  for (const ir::NodeId id : search(end, is_start)) {
    if (is_start({end.graph(), id})) starts.emplace_back(end.graph(), id);
  }
  return starts;
}

ScorePath::ScorePath(Expr start, Expr end) : start_(start), end_(end), nodes_{start.id()} {
  std::vector<ir::NodeId> found = search(end, [&](Expr x) { return x.id() <= start.id(); });
  std::ranges::sort(found);
  for (const ir::NodeId id : found) {
    const ir::Node& node = end.graph()[id];
    const auto on_path = [&](ir::NodeId arg) { return contains({end.graph(), arg}); };
    if (keeps_elements(node) && std::ranges::any_of(node.args, on_path)) nodes_.push_back(id);
  }
  if (!contains(end)) throw Declined{"too many ops lie between the products and the softmax"};
}

bool ScorePath::contains(Expr x) const { return std::ranges::binary_search(nodes_, x.id()); }

Order ScorePath::order_of_start(Axes& axes, Order order_of_end) const {
  Placed at{end_, std::move(order_of_end)};
  while (at.value != start_) {
    if (ir::is_view(at.value.node().op)) {
      const std::optional<Placed> argument = axes.under(at);
      if (!argument)
        throw Declined{"the scores are transposed in a way that cuts across their axes"};
      at = *argument;
    } else {
      int position = 0;
      while (!contains(at.value.arg(position))) ++position;
      at.value = at.value.arg(position);
    }
  }
  return at.order;
}

void require_private(const ir::Graph& graph, const std::vector<int>& uses,
                     const std::vector<ir::NodeId>& inner, const std::vector<ir::NodeId>& readers) {
  std::vector<ir::NodeId> pattern = inner;
  pattern.append_range(readers);
  std::ranges::sort(pattern);
  pattern.erase(std::unique(pattern.begin(), pattern.end()), pattern.end());
  for (const ir::NodeId id : inner) {
    int64_t own_uses = 0;
    for (const ir::NodeId reader : pattern) own_uses += std::ranges::count(graph[reader].args, id);
    if (own_uses != uses[id]) throw Declined{"the scores or probabilities are also used elsewhere"};
  }
}

LoopProgram ProgramBuilder::build(const ScorePath& path, const Order& order_of_end,
                                  const std::vector<Expr>& leading_scales) {
  const ir::Graph& graph = path.end().graph();
  path_ = &path, program_ = {}, visits_ = 0;
  emitted_.clear();
  start_order_ = path.order_of_start(axes_, order_of_end);
  // Scores stay in f32, unless they are quantised later, when a rounding could move them to another
  // level.
  last_quantised_ = -1;
  for (const ir::NodeId id : path.nodes()) {
    if (graph[id].as<ir::Cast>() && bits_of(graph[id].dtype) <= 8) last_quantised_ = id;
  }
  source_ = program_.append({.kind = Kind::source});
  for (const Expr& scale : leading_scales) {
    source_ = program_.append(
        {.kind = Kind::apply, .fn = Fn::mul, .args = {source_, emit({scale, {}}), -1}});
  }
  program_.results = {emit({path.end(), order_of_end})};
  return program_.code.size() == 1 ? LoopProgram{} : std::move(program_);
}

void ProgramBuilder::append_inputs(const std::vector<Order>& target,
                                   std::vector<Expr>& args) const {
  for (const Placed& input : inputs_) args.push_back(axes_.view(input, target));
}

int ProgramBuilder::emit(const Placed& tensor) {
  for (const auto& [earlier, instruction] : emitted_) {
    if (earlier.value == tensor.value && axes_.same(earlier.order, tensor.order))
      return instruction;
  }
  const int instruction = emit_new(tensor);
  emitted_.emplace_back(tensor, instruction);
  return instruction;
}

int ProgramBuilder::emit_new(const Placed& tensor) {
  const Expr x = tensor.value;
  ++visits_;
  if (const std::optional<Scalar> literal = ir::literal_value(x)) {
    return program_.append({.kind = Kind::literal, .dtype = x.dtype(), .literal = *literal});
  }
  if (!path_->contains(x)) {
    const Placed base = axes_.base(tensor);
    if (base.value != x) return emit(base);
    return is_worth_inlining(x) ? emit_operation(tensor) : emit_load(tensor);
  }
  if (x == path_->start() && axes_.same(tensor.order, start_order_)) return source_;
  if (x != path_->start() && visits_ < 4 * kMaxInlined) {
    const bool skipped = x.node().as<ir::Cast>() && is_wide_real(x.dtype()) &&
                         is_wide_real(x.arg(0).dtype()) && x.id() > last_quantised_;
    if (skipped) return emit({x.arg(0), tensor.order});
    if (ir::is_elementwise(x.node().op)) return emit_operation(tensor);
    if (const std::optional<Placed> argument = axes_.under(tensor)) return emit(*argument);
  }
  throw Declined{"a score depends on other scores"};
}

int ProgramBuilder::emit_operation(const Placed& tensor) {
  const Expr x = tensor.value;
  const auto* apply = x.node().as<ir::Apply>();
  Instruction step{.kind = apply ? Kind::apply : Kind::cast, .dtype = x.dtype()};
  if (apply) step.fn = apply->fn;
  if (apply && is_real(step.dtype)) step.dtype = DType::f32;
  for (size_t i = 0; i < x.node().args.size(); ++i) {
    int& arg = step.args[i] = emit({x.arg(static_cast<int>(i)), tensor.order});
    if (const Instruction value = program_.code[arg]; needs_wrapping(value, step))
      arg = program_.append({.kind = Kind::cast, .dtype = value.dtype, .args = {arg, -1, -1}});
  }
  return program_.append(step);
}

int ProgramBuilder::emit_load(const Placed& tensor) {
  const auto position = std::ranges::find_if(inputs_,
                                             [&](const Placed& input) {
                                               return input.value == tensor.value &&
                                                      axes_.same(input.order, tensor.order);
                                             }) -
                        inputs_.begin();
  if (position == std::ssize(inputs_)) inputs_.push_back(tensor);
  return program_.append(
      {.kind = Kind::load, .dtype = tensor.value.dtype(), .input = static_cast<int>(position)});
}

// A mask that heads share is better computed once, unless that takes memory which its sources do
// not, or hides from the kernel which keys it excludes.
bool ProgramBuilder::is_worth_inlining(Expr x) {
  if (!ir::is_elementwise(x.node().op) || visits_ > kMaxInlined) return false;
  const int64_t size = element_count(x.node().shape);
  const Sources sources = sources_of(x, 0);
  const bool selects =
      applies(x, Fn::select) && ir::literal_value(x.arg(1)) && ir::literal_value(x.arg(2));
  return size == 1 || size == element_count(path_->end().node().shape) || size > sources.largest ||
         sources.has_index || selects || unwidened(x) != x;
}

ProgramBuilder::Sources ProgramBuilder::sources_of(Expr x, int depth) {
  const ir::Node& node = x.node();
  if (node.as<ir::Iota>()) return {.has_index = true};
  if (depth == kMaxSourceDepth || !(ir::is_elementwise(node.op) || ir::is_view(node.op))) {
    return {element_count(node.shape)};
  }
  if (const auto known = sources_.find(x.id()); known != sources_.end()) return known->second;
  Sources all;
  for (const ir::NodeId arg : node.args) {
    const Sources more = sources_of({x.graph(), arg}, depth + 1);
    all = {std::max(all.largest, more.largest), all.has_index || more.has_index};
  }
  return sources_[x.id()] = all;
}

}  // namespace plait::compiler::attention
