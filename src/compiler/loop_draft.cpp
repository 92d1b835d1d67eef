#include "compiler/loop_draft.hpp"

#include <algorithm>

namespace plait::compiler {
namespace {

using Kind = Instruction::Kind;
using Term = LoopGroup::Term;

// Programs compute in s64, so a narrower result must be wrapped before another op sees it.
bool may_overflow(const Instruction& instruction) {
  constexpr Fn kGrowing[] = {Fn::neg, Fn::abs, Fn::add, Fn::sub, Fn::mul, Fn::div};
  return instruction.kind == Kind::apply && is_integer(instruction.dtype) &&
         instruction.dtype != DType::s64 && std::ranges::contains(kGrowing, instruction.fn);
}

}  // namespace

Draft draft_program(const ir::Graph& graph, const LoopGroup& group) {
  std::vector<int> order(group.terms.size()), instruction_of(group.terms.size());
  for (int index = 0; index < std::ssize(order); ++index) order[index] = index;
  std::ranges::sort(order, {},
                    [&](int index) { return std::pair(group.terms[index].node, index); });

  std::vector<bool> is_argument(order.size());
  for (const Term& term : group.terms) {
    for (const int arg : term.args) {
      if (arg >= 0) is_argument[arg] = true;
    }
  }

  Draft draft;
  draft.program.code.reserve(order.size());
  for (const int index : order) {
    const Term& term = group.terms[index];
    const ir::Node& node = graph[term.node];
    if (term.computed && node.origin >= 0) draft.origins.push_back(node.origin);
    if (term.computed && ir::is_view(node.op)) {
      instruction_of[index] = instruction_of[term.args[0]];
      continue;
    }
    Instruction instruction{.kind = Kind::cast, .dtype = node.dtype};
    if (const auto* literal = node.as<ir::Literal>()) {
      instruction.kind = Kind::literal;
      instruction.literal = literal->value;
    } else if (!term.computed) {
      instruction.kind = Kind::load;
      instruction.input = static_cast<int>(draft.loaded.size());
      draft.loaded.push_back(index);
    } else if (const auto* apply = node.as<ir::Apply>()) {
      instruction.kind = Kind::apply;
      instruction.fn = apply->fn;
    } else if (const auto* reduce = node.as<ir::Reduce>()) {
      instruction.kind = Kind::reduce;
      instruction.fn = reduce->fn;
    }
    for (int i = 0; i < 3 && term.args[i] >= 0; ++i)
      instruction.args[i] = instruction_of[term.args[i]];
    instruction_of[index] = draft.program.append(instruction);
    if (is_argument[index] && may_overflow(instruction)) {
      instruction_of[index] = draft.program.append(
          {.kind = Kind::cast, .dtype = node.dtype, .args = {instruction_of[index], -1, -1}});
    }
  }
  for (const int index : order) {
    if (!group.terms[index].stored) continue;
    draft.stored.push_back(index);
    draft.program.results.push_back(instruction_of[index]);
  }
  if (group.copies()) draft.program.results.push_back(instruction_of[0]);
  return draft;
}

}  // namespace plait::compiler
