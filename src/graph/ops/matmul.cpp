// Matrix products, and attention spelled in them as oneDNN Graph's users spell it.
#include <cmath>

#include "graph/ops/spellings.hpp"

namespace plait::graph {
namespace {

Expr flipped(Expr x) { return swap_axes(x, -1, -2); }

Results lower_matmul(Call& op) {
  Expr a = op[0], b = op[1];
  require(a.rank() > 0 && b.rank() > 0, "cannot multiply shapes ", a.shape(), " and ", b.shape());
  const bool row = a.rank() == 1, column = b.rank() == 1;
  a = row ? reshape(a, {1, a.extent(0)}) : op.flag("transpose_a") ? flipped(a) : a;
  b = column ? reshape(b, {b.extent(0), 1}) : op.flag("transpose_b") ? flipped(b) : b;
  Expr y = matmul(a, b);
  const AxisSet added = row * axis_bit(y.rank() - 2) | column * axis_bit(y.rank() - 1);
  if (added) y = reshape(y, without_axes(y.shape(), added));
  return {op.has(2) ? y + broadcast(op.f32(2), y.shape()) : y};
}

// If x repeats each head of another tensor, as models do for grouped queries, that tensor.
Expr unrepeated(Expr x) {
  if (x.rank() < 3 || !x.node().as<ir::Reshape>() || !x.arg(0).node().as<ir::Broadcast>()) return x;
  const Expr source = x.arg(0).arg(0);
  const int heads = x.rank() - 3;
  if (source.rank() != x.rank() + 1) return x;
  const int64_t count = source.extent(heads);
  const bool repeats = source.shape() == spliced(x.shape(), heads, heads + 1, {count, 1}) &&
                       x.arg(0).extent(heads) == count;
  return repeats ? reshape(source, spliced(x.shape(), heads, heads + 1, {count})) : x;
}

// What the forward and backward ops share. Grouped heads are a batch axis that K and V broadcast.
class Attention {
 public:
  // The optional inputs begin at `next`.
  Attention(const Call& op, Expr keys, Expr values, size_t next) : op_(op) {
    const Expr queries = op[0];
    require(queries.rank() >= 2 && keys.rank() == queries.rank() && values.rank() == keys.rank(),
            "Q, K and V need one rank of 2 or more, but have shapes ", queries.shape(), ", ",
            keys.shape(), " and ", values.shape());
    require(keys.extent(-2) == values.extent(-2), "K has length ", keys.extent(-2),
            ", but V has length ", values.extent(-2));
    require(queries.extent(-1) == keys.extent(-1), "Q has head size ", queries.extent(-1),
            ", but K has head size ", keys.extent(-1));
    if (queries.rank() > 2 && queries.extent(-3) > keys.extent(-3) && keys.extent(-3) > 1) {
      heads_ = queries.extent(-3);
      groups_ = keys.extent(-3);
      require(heads_ % groups_ == 0, "Q has ", heads_, " heads, which is not a multiple of the ",
              groups_, " of K");
    }
    q = split(queries);
    k = split(keys);
    v = split(values);
    scale = op.given("scale") ? op.real("scale") : 1 / std::sqrt(queries.extent(-1));

    const double rate = op.real("dropout");
    require(rate >= 0 && rate <= 1, "dropout must be from 0 to 1, not ", rate);
    const size_t needed = next + op.flag("use_kv_length") + (rate > 0 ? 2 : 0);
    require(op.has(needed - 1) && !op.has(needed + 1), "with these attributes it takes ", needed,
            " inputs and an optional mask, but has ", op.inputs().size());
    if (op.has(needed)) mask = op[next++];
    scores = matmul(q, flipped(k)) * scale;
    if (mask) apply_mask();
    limit_keys(op.flag("use_kv_length") ? std::optional(op[next++]) : std::nullopt);
    if (rate > 0) {
      rate_ = like(scores, rate);
      kept_ = dropout_mask(scores.shape(), op[next], op[next + 1], rate_);
    }
  }

  Expr split(Expr x) const {
    if (groups_ == 0 || x.rank() < 3) return x;
    const int64_t heads = x.extent(-3);
    const Dims pair = heads == heads_ ? Dims{groups_, heads_ / groups_} : Dims{heads, 1};
    return reshape(x, spliced(x.shape(), x.rank() - 3, x.rank() - 2, pair));
  }
  Expr merged(Expr x) const {
    return groups_ ? reshape(x, spliced(x.shape(), x.rank() - 4, x.rank() - 2, {heads_})) : x;
  }
  Expr with_dropout(Expr x) const { return kept_ ? dropped(x, *kept_, rate_) : x; }

  Expr q, k, v, scores;
  std::optional<Expr> mask;
  double scale = 1;

 private:
  void keep_where(Expr condition) { scores = select(condition, scores, like(scores, -INFINITY)); }

  void apply_mask() {
    const Dims shape = merged(scores).shape();
    require(ir::broadcast_shapes(mask->shape(), shape) == shape, "the mask has shape ",
            mask->shape(), ", which does not broadcast to the scores' ", shape);
    const Expr least = split(mask->node().as<ir::Broadcast>() ? mask->arg(0) : *mask);
    require(!is_integer(least.dtype()), "the mask must be real or boolean, not ", least.dtype());
    if (least.dtype() == DType::boolean) return keep_where(least);
    scores = scores + cast(least, DType::f32);
  }

  void limit_keys(std::optional<Expr> length) {
    const std::string& causal = op_.choice("causal");
    if (causal == "none" && !length) return;
    ir::Graph& graph = op_.target();
    const Expr row = iota(graph, scores.shape(), -2), column = iota(graph, scores.shape(), -1);
    if (length) {
      require(is_integer(length->dtype()), "kv_length must be an integer, not ", length->dtype());
      length = along(*length, scores, 0, "kv_length");
    }
    if (causal == "bottom_right") {
      const Expr end = length.value_or(integer_literal(graph, scores.extent(-1)));
      return keep_where(row + end - scores.extent(-2) >= column);
    }
    if (causal == "top_left") keep_where(row >= column);
    if (length) keep_where(column < *length);
  }

  const Call& op_;
  int64_t heads_ = 0, groups_ = 0;  // Both 0 unless the heads are grouped.
  std::optional<Expr> kept_;
  Expr rate_;
};

Results lower_attention(Call& op) {
  const Expr k = unrepeated(op[1]), v = unrepeated(op[2]);
  const bool grouped = k.rank() > 2 && v.rank() > 2 && k.extent(-3) == v.extent(-3);
  const Attention attention(op, grouped ? k : op[1], grouped ? v : op[2], 3);
  const Expr weights = attention.with_dropout(softmax(attention.scores, -1, true));
  Results results = {attention.merged(matmul(with_type(weights, v.dtype()), attention.v))};
  if (op.wants(1)) results.push_back(attention.merged(log_sum_exp(attention.scores, -1, true)));
  return results;
}

Results lower_attention_backward(Call& op) {
  const Attention attention(op, op[1], op[2], 6);
  const Expr y = attention.split(op[3]), stats = attention.split(op.f32(4));
  const Expr dy = attention.split(op[5]);
  const Dims shape = attention.scores.shape();
  const int last = attention.scores.rank() - 1;
  require(y.shape() == spliced(shape, last, last + 1, {op[2].extent(-1)}) &&
              dy.shape() == y.shape() && stats.shape() == spliced(shape, last, last + 1, {1}),
          "y, stats and dy have shapes ", op[3].shape(), ", ", op[4].shape(), " and ",
          op[5].shape(), ", which the forward op does not give");

  const Expr weights = fn(Fn::exp, attention.scores - stats);
  const Expr dweights = attention.with_dropout(matmul(dy, flipped(attention.v)));
  const Expr overlap = reduce(Fn::add, widened(y) * widened(dy), axis_bit(last));
  const Expr dscores = weights * (dweights - overlap);
  const Expr dproduct = cast(dscores * attention.scale, y.dtype());
  const Expr used = cast(attention.with_dropout(weights), y.dtype());
  const auto gradient = [&](Expr full, Expr input) {
    return reshape(sum_to(full, attention.split(input).shape()), input.shape());
  };
  Results results = {gradient(matmul(dproduct, attention.k), op[0]),
                     gradient(matmul(flipped(dproduct), attention.q), op[1]),
                     gradient(matmul(flipped(used), dy), op[2])};
  if (attention.mask && op.wants(3)) results.push_back(gradient(dscores, *attention.mask));
  return results;
}

constexpr const char* kAttention =
    "scale:f32? causal:none|top_left|bottom_right=none use_kv_length:bool=false dropout:f32=0";

}  // namespace

OpFamily matmul_ops() {
  return {
      "Matrix products and attention",
      {
          {"MatMul", "a, b, [bias] -> y",
           "transpose_a:bool=false transpose_b:bool=false "
           "accumulation_mode:strict|relaxed|any|f32|s32|f16=strict",
           "Batch axes broadcast, and vectors count as in NumPy. Sums are f32 in every mode.",
           lower_matmul},
          {"ScaledDotProductAttention",
           "q, k, v, [mask], [kv_length], [seed], [offset] -> y, [stats:f32]", kAttention,
           "Inputs are [..., heads, length, size]; K and V may have fewer heads. The scale "
           "defaults to "
           "1 / sqrt(size). A real mask is added, and a boolean one keeps where true. `kv_length` "
           "comes "
           "with `use_kv_length`: only that many keys count, in all or for each entry of axis 0. "
           "The "
           "seed and offset come with `dropout`. A row with no key gives zeros.",
           lower_attention},
          {"ScaledDotProductAttentionBackward",
           "q, k, v, y, stats, dy, [mask], [kv_length], [seed], [offset] -> dq, dk, dv, [dmask]",
           kAttention, "", lower_attention_backward},
      }};
}

}  // namespace plait::graph
