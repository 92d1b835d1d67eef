// Layer, group, RMS and batch normalisation, which differ mainly in their axes.
#include "graph/ops/spellings.hpp"

namespace plait::graph {
namespace {

// An input as f32, viewed so that it varies along only `axes` of x.
Expr spread(const Call& op, size_t input, std::string_view name, Expr x, AxisSet axes) {
  Dims shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!contains(axes, axis)) shape[axis] = 1;
  }
  require(element_count(op[input].shape()) == element_count(shape), name, " has shape ",
          op[input].shape(), ", but x of shape ", op[0].shape(), " needs ", element_count(shape),
          " elements");
  return reshape(op.f32(input), shape);
}

Expr inverse_deviation(const Call& op, Expr variance) {
  return fn(Fn::rsqrt, variance + op.real("epsilon"));
}

struct Normalised {
  Expr y, mean, variance;
};

// Takes statistics over `axes`. Gamma and beta, if given, are inputs `gamma` and the next.
Normalised normalise(const Call& op, Expr x, AxisSet axes, size_t gamma, AxisSet affine_axes) {
  const Expr average = mean(x, axes), centred = x - average;
  const Expr variance = mean(centred * centred, axes);
  Expr y = centred * inverse_deviation(op, variance);
  if (op.has(gamma)) y = y * spread(op, gamma, "gamma", x, affine_axes);
  if (op.has(gamma + 1)) y = y + spread(op, gamma + 1, "beta", x, affine_axes);
  const Dims statistics = without_axes(x.shape(), axes);
  return {y, reshape(average, statistics), reshape(variance, statistics)};
}

// Inputs are x, dy, mean, variance and perhaps gamma.
Results normalise_backward(const Call& op, AxisSet axes, AxisSet affine_axes, bool affine) {
  const Expr x = op.f32(0), dy = op.f32(1);
  require(x.shape() == dy.shape(), "x has shape ", x.shape(), ", but dy has ", dy.shape());
  const Expr scale = inverse_deviation(op, spread(op, 3, "the variance", x, ~axes));
  const Expr centred = x - spread(op, 2, "the mean", x, ~axes);
  const Expr gamma = affine && op.has(4) ? spread(op, 4, "gamma", x, affine_axes) : like(x, 1);
  // Where gamma is the same for all that is averaged, dx can reuse the sums for gamma and beta.
  const bool outside = (axes & affine_axes) == 0;
  const Expr dunit = outside ? dy : dy * gamma, gain = outside ? scale * gamma : scale;
  // All that can be is done once for each mean, which leaves two multiply-adds for each element.
  const Expr shift = -mean(dunit, axes) * gain;
  const Expr slope = -mean(dunit * centred, axes) * scale * scale * gain;
  const Expr dx = (centred * slope + shift) + dunit * gain;
  const AxisSet others = axes_from(x, 0) & ~affine_axes;
  const auto like_gamma = [&](Expr totals) {
    return reshape(totals, op.has(4) ? op[4].shape() : Dims{element_count(totals.shape())});
  };
  const Expr dgamma = outside ? reduce(Fn::add, dy * centred, others) * scale
                              : reduce(Fn::add, centred * scale * dy, others);
  return {dx, like_gamma(dgamma), like_gamma(reduce(Fn::add, dy, others))};
}

AxisSet layer_axes(const Call& op) {
  return axes_from(op[0], op[0].axis(op.integer("begin_norm_axis")));
}
AxisSet channel_of(const Call& op) { return axis_bit(channel_axis(op, op[0])); }
AxisSet batch_axes(const Call& op) { return axes_from(op[0], 0) & ~channel_of(op); }
size_t gamma_input(const Call& op) { return op.flag("use_affine") ? 1 : op.inputs().size(); }

Results lower_layer_norm(Call& op) {
  const auto [y, mean, variance] =
      normalise(op, op.f32(0), layer_axes(op), gamma_input(op), layer_axes(op));
  return {y, mean, variance};
}

Results lower_group_norm(Call& op) {
  require(op[0].rank() >= 2, "x needs a batch and a channel axis, but has shape ", op[0].shape());
  const int axis = channel_axis(op, op[0]);
  const int64_t channels = op[0].extent(axis), groups = op.integer("groups");
  require(groups > 0 && channels % groups == 0, channels, " channels do not split into ", groups,
          " groups");
  const Expr x =
      reshape(op.f32(0), spliced(op[0].shape(), axis, axis + 1, {groups, channels / groups}));
  const auto [y, mean, variance] = normalise(op, x, axes_from(x, 1) & ~axis_bit(axis),
                                             gamma_input(op), axis_bit(axis) | axis_bit(axis + 1));
  return {reshape(y, op[0].shape()), mean, variance};
}

Results lower_rms_norm(Call& op) {
  const Expr x = op.f32(0), y = x * inverse_deviation(op, mean(x * x, layer_axes(op)));
  return {op.has(1) ? y * spread(op, 1, "gamma", x, layer_axes(op)) : y};
}

Results lower_batch_norm_inference(Call& op) {
  const auto parameter = [&](size_t input, std::string_view name) {
    return spread(op, input, name, op[0], channel_of(op));
  };
  const Expr scale = parameter(1, "gamma") * inverse_deviation(op, parameter(4, "the variance"));
  const Expr shift = parameter(2, "beta") - parameter(3, "the mean") * scale;
  return {op.f32(0) * scale + shift};
}

Results lower_batch_norm_training(Call& op) {
  const auto [y, mean, variance] = normalise(op, op.f32(0), batch_axes(op), 3, channel_of(op));
  const double momentum = op.real("momentum");
  const auto running = [&](size_t input, Expr batch) {
    return reshape(op.f32(input), batch.shape()) * momentum + batch * (1 - momentum);
  };
  return {y, running(1, mean), running(2, variance), mean, variance};
}

constexpr std::string_view kAffine = " use_affine:bool=true epsilon:f32=1e-5";

}  // namespace

OpFamily normalization_ops() {
  constexpr std::string_view kWithStatistics =
      "x, [gamma], [beta] -> y, [mean:f32], [variance:f32]";
  return {
      "Normalisation",
      {
          {"LayerNorm", kWithStatistics,
           text("begin_norm_axis:s64=-1 keep_stats:bool=true", kAffine), "", lower_layer_norm},
          {"GroupNorm", kWithStatistics,
           text("groups:s64 keep_stats:bool=true", kAffine, kDataFormat), "", lower_group_norm},
          {"RMSNorm", "x, [gamma] -> y", "begin_norm_axis:s64=-1 epsilon:f32=1e-5",
           "gamma x / sqrt(mean(x x) + epsilon).", lower_rms_norm},
          {"BatchNormInference", "x, gamma, beta, mean, variance -> y",
           text("epsilon:f32", kDataFormat), "", lower_batch_norm_inference},
          {"BatchNormForwardTraining",
           "x, mean, variance, [gamma], [beta] -> y, running_mean:f32, running_variance:f32, "
           "batch_mean:f32, batch_variance:f32",
           text("epsilon:f32 momentum:f32=0.5", kDataFormat),
           "`momentum` weighs the old value. Variances are biased.", lower_batch_norm_training},
          {"BatchNormTrainingBackward",
           "x, dy, mean, variance, [gamma] -> dx, [dgamma:f32], [dbeta:f32]",
           text("epsilon:f32", kDataFormat), "",
           [](Call& op) { return normalise_backward(op, batch_axes(op), channel_of(op), true); }},
          {"LayerNormBackward",
           "x, dy, mean, variance, [gamma], [beta] -> dx, [dgamma:f32], [dbeta:f32]",
           text("begin_norm_axis:s64=-1", kAffine), "",
           [](Call& op) {
             return normalise_backward(op, layer_axes(op), layer_axes(op), op.flag("use_affine"));
           }},
      }};
}

}  // namespace plait::graph
