#include "compiler/decompose.hpp"

#include <algorithm>

#include "compiler/slicing.hpp"

namespace plait::compiler {
namespace {

// Chains are looked for this far ahead, which keeps the search linear.
constexpr int kLongestReach = 12;
// A matmul on fewer rows than this spends too long fetching its right-hand side.
constexpr int64_t kFewestRows = 48;
constexpr int64_t kSlicesPerThread = 4;

class Decomposer {
 public:
  Decomposer(Schedule& schedule, const Options& options, int64_t budget)
      : steps_(schedule.steps),
        buffers_(schedule.buffers),
        options_(options),
        budget_(budget),
        uses_(buffers_.size()) {
    for (int index = 0; index < std::ssize(steps_); ++index) {
      for_each_read(steps_[index],
                    [&](const Operand& read) { uses_[read.buffer].last_read = index; });
      for (const Operand& output : steps_[index].outputs) {
        if (output.buffer >= 0) ++uses_[output.buffer].writers;
      }
    }
  }

  void run() {
    for (int first = 0; first < std::ssize(steps_); ++first) {
      std::vector<int> members = dependents(first);
      for (; members.size() > 1; members.pop_back()) {
        std::optional<Step> whole = try_chain(members);
        if (!whole) continue;
        // The steps in between do not depend on the chain, so it may run in its last step's place.
        for (const int member : members) steps_[member].outputs.clear();
        first = members.back();
        steps_[first] = std::move(*whole);
        break;
      }
    }
    std::erase_if(steps_, [](const Step& step) { return step.outputs.empty(); });
  }

 private:
  struct Uses {
    int last_read = -1, writers = 0;
  };

  static bool is_softmax(const Step& step) {
    const auto* loop = std::get_if<Loop>(&step.work);
    return loop && loop->reduced_axes != 0 &&
           std::ranges::contains(loop->program.code, Fn::exp, &Instruction::fn);
  }

  // `first`, and the steps soon after it that depend on it, up to one that cannot be sliced.
  std::vector<int> dependents(int first) const {
    const Step& start = steps_[first];
    if (!is_sliceable(start)) return {};
    const Operand& result = start.outputs[0];
    // A small intermediate is left alone, unless it may be the scores of an attention.
    const bool may_be_scores = is_matmul(start) && (result.rank() > 2 || forced());
    if (buffers_[result.buffer].bytes < budget_ && !may_be_scores) return {};

    std::vector<int> members, written;
    for (int index = first; index < std::min<int64_t>(first + kLongestReach, std::ssize(steps_));
         ++index) {
      bool depends = index == first;
      for_each_read(steps_[index], [&](const Operand& read) {
        depends |= std::ranges::contains(written, read.buffer);
      });
      if (!depends) continue;
      if (!is_sliceable(steps_[index])) break;
      members.push_back(index);
      for (const Operand& output : steps_[index].outputs) written.push_back(output.buffer);
    }
    return members;
  }

  bool forced() const { return options_.attention == Options::Attention::decomposed; }

  std::optional<Step> try_chain(const std::vector<int>& members) const {
    std::unordered_map<int, int64_t> internal;
    std::vector<int> read;
    for (const int member : members)
      for_each_read(steps_[member],
                    [&](const Operand& operand) { read.push_back(operand.buffer); });
    for (const int member : members) {
      for (const Operand& output : steps_[member].outputs) {
        if (!std::ranges::contains(read, output.buffer)) continue;
        const Buffer& buffer = buffers_[output.buffer];
        const Uses& uses = uses_[output.buffer];
        if (buffer.kind != Buffer::Kind::temporary || uses.writers > 1 ||
            uses.last_read > members.back() || bits_of(output.dtype) < 8) {
          return std::nullopt;
        }
        internal[output.buffer] = buffer.bytes / bytes_of(output.dtype, 1);
      }
    }
    std::vector<Step> steps;
    steps.reserve(members.size());
    for (const int member : members) steps.push_back(steps_[member]);
    const bool attention = is_matmul(steps.front()) && is_matmul(steps.back()) &&
                           std::ranges::any_of(steps, is_softmax) &&
                           std::ranges::count_if(steps, is_matmul) == 2;
    SlicedChain chain(std::move(steps), std::move(internal));
    if (!attention && chain.internal_bytes() <= budget_ * options_.nthr) return std::nullopt;

    while (cut_once(chain, attention)) {
    }
    const int64_t slices = chain.slices();
    const bool balanced = slices % options_.nthr == 0 || slices >= options_.nthr * kSlicesPerThread;
    const bool pays = balanced && slices > 1 && (attention || chain.internal_bytes() <= budget_);
    return pays || (attention && forced()) ? std::optional(chain.to_step(buffers_)) : std::nullopt;
  }

  // Cuts no finer than it takes to fit the cache and to give each thread several slices.
  bool cut_once(SlicedChain& chain, bool attention) const {
    const int64_t needed = std::max(ceil_div(chain.internal_bytes(), budget_ / 2),
                                    ceil_div(options_.nthr * kSlicesPerThread, chain.slices()));
    const int64_t finest = chain.finest_cut();
    const auto [rows, shared_bytes] = chain.rows_and_shared_bytes();
    if (shared_bytes > budget_ && !attention) return false;
    const int64_t most = std::min({finest, rows > 0 ? rows / kFewestRows : finest, needed * 64});
    int64_t parts = 1;
    for (int64_t divisor = 2; divisor <= most && parts < needed; ++divisor) {
      if (finest % divisor == 0) parts = divisor;
    }
    if (parts > 1) chain.cut(parts);
    return parts > 1;
  }

  std::vector<Step>& steps_;
  const std::vector<Buffer>& buffers_;
  const Options& options_;
  int64_t budget_;
  std::vector<Uses> uses_;
};

}  // namespace

void decompose(Schedule& schedule, const Options& options, int64_t budget) {
  Decomposer(schedule, options, budget).run();
}

}  // namespace plait::compiler
