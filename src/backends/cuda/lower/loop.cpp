// Prints a loop program as CUDA. Each level of reduction is a pass along the line. A line that fits
// in registers is read once; one that is split over blocks takes a kernel for each pass.
#include <algorithm>
#include <utility>

#include "backends/cuda/lower/builder.hpp"
#include "backends/cuda/lower/loop_shape.hpp"

namespace plait::cuda {
namespace {

using Kind = Instruction::Kind;

std::string_view identity_of(Fn fn, bool integer) {
  if (fn == Fn::max) return integer ? "Long(1ULL << 63)" : "-infinity()";
  if (fn == Fn::min) return integer ? "Long(~0ULL >> 1)" : "infinity()";
  return fn == Fn::mul ? "1" : "0";
}

class LoopPrinter {
 public:
  LoopPrinter(Builder& builder, const Loop& loop, std::vector<Operand> operands, size_t input_count)
      : builder_(builder),
        program_(loop.program),
        operands_(std::move(operands)),
        input_count_(input_count),
        shape_(operands_, input_count, loop.reduced_axes, builder.limits),
        facts_(program_.code.size()) {
    for (int index = 0; index < std::ssize(facts_); ++index) {
      const Instruction& instruction = program_.code[index];
      Facts& facts = facts_[index];
      if (instruction.kind == Kind::load) facts.varies = varies(operands_[instruction.input]);
      for (const int arg : instruction.args) {
        if (arg < 0) continue;
        facts.varies |= facts_[arg].varies;
        facts.level = std::max(facts.level, facts_[arg].level);
      }
      if (instruction.kind != Kind::reduce) continue;
      facts.varies = false;
      last_pass_ = std::max(last_pass_, ++facts.level);
      if (shape_.has_partials()) {
        const DType dtype = is_integer(instruction.dtype) ? DType::s64 : DType::f32;
        facts.partials = builder.scratch(dtype, {element_count(shape_.rows), shape_.splits});
      }
    }
  }

  void add_launches() {
    for (int pass = shape_.has_partials() ? 0 : last_pass_; pass <= last_pass_; ++pass)
      add_kernel(pass);
  }

 private:
  struct Facts {
    bool varies = false;  // Along the line.
    int level = 0;        // The first pass that can compute it.
    Operand partials;     // Of a reduction over splits.
  };

  bool varies(const Operand& operand) const {
    return std::any_of(operand.strides.begin() + std::ssize(shape_.rows), operand.strides.end(),
                       [](int64_t stride) { return stride != 0; });
  }
  bool reduces_in(int pass, int index) const {
    return program_.code[index].kind == Kind::reduce && facts_[index].level == pass + 1;
  }
  bool stores_line(size_t output) const {
    return varies(operands_[input_count_ + output]) || facts_[program_.results[output]].varies;
  }
  template <class... Parts>
  void emit(const Parts&... parts) {
    body_ += text(parts...);
  }
  template <class Visit>
  void for_each_reduction(int pass, const Visit& visit) {
    for (int index = 0; index < std::ssize(facts_); ++index) {
      if (reduces_in(pass, index)) visit(index, function_name(program_, program_.code[index]));
    }
  }

  // The instructions that vary and that `pass` needs.
  std::vector<bool> needed_in(int pass) const {
    std::vector<bool> needed(facts_.size());
    for (size_t output = 0; output < program_.results.size() && pass == last_pass_; ++output) {
      needed[program_.results[output]] = true;
    }
    for (int index = static_cast<int>(facts_.size()); index-- > 0;) {
      needed[index] = needed[index] && facts_[index].varies;
      for (const int arg : program_.code[index].args) {
        if (arg >= 0 && (needed[index] || reduces_in(pass, index))) needed[arg] = true;
      }
    }
    return needed;
  }

  // The kernel that ends with pass `last`.
  void add_kernel(int last) {
    bool has_line_work = last < last_pass_;
    for (size_t output = 0; output < program_.results.size(); ++output)
      has_line_work |= stores_line(output);
    const int64_t splits = has_line_work || shape_.clustered ? shape_.splits : 1;
    loaded_.assign(facts_.size(), false);
    body_.clear();
    emit_opening(splits);
    bool first_sum = true;
    for (int pass = 0; pass <= last; ++pass) {
      emit_row_values(pass);
      for_each_reduction(pass, [&](int index, const std::string&) {
        const Instruction& reduce = program_.code[index];
        emit(value_type(reduce.dtype), " sum", index, " = ",
             identity_of(reduce.fn, is_integer(reduce.dtype)), ";\n");
      });
      if (shape_.has_partials() && pass < last) {
        emit_partials_read(pass);
      } else if (element_count(shape_.line) > 0 && (pass < last || has_line_work)) {
        emit_pass(pass);
      }
      for_each_reduction(pass, [&](int index, const std::string& fn) {
        const std::string combine = text(", [](auto a, auto b) { return ", fn, "(a, b); })");
        std::string sum = text("across_threads<kLanes, ", shape_.rows_inner ? "kBlockRows" : "1",
                               ">(sum", index, combine);
        if (shape_.clustered)
          sum =
              text("across_blocks<kSplits, ", std::exchange(first_sum, false), ">(", sum, combine);
        emit(print_instruction(program_, index, sum));
      });
    }
    emit("if (lane == 0 && any_row < Rows::kCount) {\n");
    for_each_reduction(last, [&](int index, const std::string&) {
      emit("Partials", index, "::write(args, row * kSplits + split, t", index, ");\n");
    });
    for (size_t output = 0; output < program_.results.size() && last == last_pass_; ++output) {
      if (stores_line(output)) continue;
      emit("if (split == 0) T", input_count_ + output, "::store(args, at, t",
           program_.results[output], ");\n");
    }
    emit("}\n} }\n");
    builder_.add("loop", declarations(), body_,
                 launch_geometry(shape_.row_blocks() * splits * shape_.threads(), shape_.threads(),
                                 builder_.limits));
  }

  // Finds the thread's row, and defines seek(chunk, u), which moves `at` to one of its runs. Runs
  // past the end repeat the last, so that only sums and stores need to check.
  void emit_opening(int64_t splits) {
    // While one cluster waits for its sums, another on the same compute units should be loading.
    const int resident = shape_.unroll * shape_.run <= 32 ? 1024 / shape_.threads() : 1;
    emit(shape_.clustered
             ? text("KERNEL_WITH(__cluster_dims__(kSplits) __launch_bounds__(kThreads, ", resident,
                    "))")
             : "KERNEL");
    emit(" { FOR_EACH_BLOCK(block) {\nconst I split = block % ", splits, ";\n");
    if (shape_.clustered) emit("join_cluster();\n");
    emit("const int lane = threadIdx.x ", shape_.rows_inner ? "/ kBlockRows" : "% kLanes", ";\n");
    emit("const I any_row = block / ", splits, " * kBlockRows + threadIdx.x ",
         shape_.rows_inner ? "% kBlockRows" : "/ kLanes", ";\n");
    emit(
        "const I row = least<I>(any_row, Rows::kCount - 1);\n"
        "I at[Rows::kRank + Line::kRank] = {};\n"
        "Rows::unravel(row, at);\n");
    const int64_t phase = operands_[shape_.lead].offset % shape_.run;
    emit("const I overhang = ",
         shape_.ragged ? text("(T", shape_.lead, "::offset(at) + ", phase, ") & (kRun - 1)") : "0",
         ";\n");
    emit(
        "const auto seek = [&](I chunk, int u) {\n"
        "const I run = ((split * kChunks + chunk) * kUnroll + u) * kLanes + lane;\n"
        "Line::unravel(least<I>(run, kRuns - 1) * kRun, at + Rows::kRank);\n"
        "at[Rows::kRank] -= overhang;\n"
        "return any_row < Rows::kCount && run < kRuns;\n};\n");
  }

  Source declarations() const {
    Source source;
    const auto has_16_bits = [](const Operand& output) { return is_half(output.dtype); };
    if (std::all_of(operands_.begin() + input_count_, operands_.end(), has_16_bits))
      source.line("#define exp quick_exp");
    source.use(program_);
    for (size_t i = 0; i < operands_.size(); ++i) {
      source.tensor(text("T", i), operands_[i]);
      source.line("using Run", i, " = T", i, "::Run<", shape_.run, ", ", bool{shape_.vectors[i]},
                  ", ", shape_.ragged, ">;");
    }
    for (int index = 0; index < std::ssize(facts_); ++index) {
      if (facts_[index].partials.rank() > 0)
        source.tensor(text("Partials", index), facts_[index].partials);
    }
    source.dims("Rows", shape_.rows);
    source.dims("Line", shape_.line);
    source.constant("kRun", shape_.run);
    source.constant("kRuns", shape_.runs());
    source.constant("kUnroll", shape_.unroll);
    source.constant("kLanes", shape_.lanes);
    source.constant("kChunks", shape_.chunks);
    source.constant("kSplits", shape_.splits);
    source.constant("kBlockRows", shape_.block_rows);
    return source;
  }

  void emit_row_values(int level) {
    for (int index = 0; index < std::ssize(facts_); ++index) {
      const Instruction& instruction = program_.code[index];
      if (facts_[index].varies || facts_[index].level != level || instruction.kind == Kind::reduce)
        continue;
      emit(print_instruction(
          program_, index,
          instruction.kind == Kind::load ? text("T", instruction.input, "::load(args, at)") : ""));
    }
  }

  void emit_partials_read(int pass) {
    emit("for (I i = lane; i < kSplits; i += kLanes) {\n");
    for_each_reduction(pass, [&](int index, const std::string& fn) {
      emit("sum", index, " = ", fn, "(sum", index, ", Partials", index,
           "::read(args, row * kSplits + i));\n");
    });
    emit("}\n");
  }

  // A cluster has no registers to spare for what all rows share, which is in cache anyway.
  bool loads_late(const Instruction& load) const {
    const Dims& strides = operands_[load.input].strides;
    return shape_.clustered && !shape_.rows.empty() &&
           std::count(strides.begin(), strides.begin() + std::ssize(shape_.rows), 0) ==
               std::ssize(shape_.rows);
  }

  // A chunk's loads are issued together, since the compiler cannot move them past a store.
  void emit_loads(const std::vector<bool>& needed, std::string_view chunk) {
    for (int index = 0; index < std::ssize(facts_); ++index) {
      const Instruction& load = program_.code[index];
      if (load.kind != Kind::load || !facts_[index].varies || !needed[index] || loaded_[index] ||
          loads_late(load))
        continue;
      loaded_[index] = shape_.chunks == 1;
      emit("Run", load.input, " x", index,
           "[kUnroll];\nUNROLL for (int u = 0; u < kUnroll; ++u) seek(", chunk, ", u), x", index,
           "[u] = Run", load.input, "::load(args, at);\n");
    }
  }

  void emit_pass(int pass) {
    const std::vector<bool> needed = needed_in(pass);
    if (shape_.chunks == 1) {
      // With few rows, the time goes in waiting for memory: better once than in every pass.
      const bool all_now = !shape_.fills_device && shape_.unroll * shape_.run <= 8;
      emit_loads(all_now ? std::vector(facts_.size(), true) : needed, "0");
    }
    emit("for (I chunk = 0; chunk < kChunks; ++chunk) {\n");
    emit_loads(needed, "chunk");
    emit("UNROLL for (int u = 0; u < kUnroll; ++u) {\nconst bool inside = seek(chunk, u);\n");
    for (int index = 0; index < std::ssize(facts_); ++index) {
      const Instruction& load = program_.code[index];
      if (!needed[index] || load.kind != Kind::load) continue;
      emit("const auto z", index, " = ",
           loads_late(load) ? text("Run", load.input, "::load(args, at)") : text("x", index, "[u]"),
           ";\n");
    }
    std::vector<size_t> stored;
    for (size_t output = 0; output < program_.results.size() && pass == last_pass_; ++output) {
      if (stores_line(output)) stored.push_back(output);
    }
    for (const size_t output : stored) {
      emit(value_type(program_.code[program_.results[output]].dtype), " y", output, "[kRun];\n");
    }
    emit("const unsigned held = inside ? Run0::held(at) : 0;\n");
    emit("UNROLL for (int i = 0; i < kRun; ++i) {\n");
    for (int index = 0; index < std::ssize(facts_); ++index) {
      if (!needed[index]) continue;
      emit(print_instruction(
          program_, index, program_.code[index].kind == Kind::load ? text("z", index, "[i]") : ""));
    }
    for_each_reduction(pass, [&](int index, const std::string& fn) {
      emit("sum", index, " = held >> i & 1 ? ", fn, "(sum", index, ", t",
           program_.code[index].args[0], ") : sum", index, ";\n");
    });
    for (const size_t output : stored)
      emit("y", output, "[i] = t", program_.results[output], ";\n");
    emit("}\n");
    for (const size_t output : stored) {
      emit("if (inside) Run", input_count_ + output, "::store(args, at, y", output, ");\n");
    }
    emit("}\n}\n");
  }

  Builder& builder_;
  const LoopProgram& program_;
  std::vector<Operand> operands_;  // The inputs, and then the outputs.
  size_t input_count_;
  LoopShape shape_;
  std::vector<Facts> facts_;
  int last_pass_ = 0;
  std::vector<bool> loaded_;  // Held in registers since an earlier pass.
  std::string body_;
};

// Numbers instructions and inputs in the order that the results need them, so that layers which
// repeat print the same source whatever order their nodes were built in.
LoopProgram renumbered(const LoopProgram& program, std::vector<Operand>& inputs) {
  LoopProgram result;
  std::vector<Operand> used;
  std::vector<int> moved(program.code.size(), -1);
  const auto visit = [&](const auto& self, int index) -> int {
    if (moved[index] >= 0) return moved[index];
    Instruction instruction = program.code[index];
    for (int& arg : instruction.args) arg = arg < 0 ? arg : self(self, arg);
    if (instruction.kind == Kind::load) {
      used.push_back(inputs[instruction.input]);
      instruction.input = static_cast<int>(used.size()) - 1;
    }
    return moved[index] = result.append(instruction);
  };
  for (const int index : program.results) result.results.push_back(visit(visit, index));
  inputs = std::move(used);
  return result;
}

}  // namespace

void lower_loop(Builder& builder, const Loop& loop, std::vector<Operand> inputs,
                std::vector<Operand> outputs) {
  if (loop.reduced_axes == 0 && element_count(outputs[0].shape) == 0) return;
  const Loop ordered{renumbered(loop.program, inputs), loop.reduced_axes};
  const size_t input_count = inputs.size();
  inputs.append_range(outputs);
  LoopPrinter(builder, ordered, std::move(inputs), input_count).add_launches();
}

}  // namespace plait::cuda
