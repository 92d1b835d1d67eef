#include "backends/cpu/rewrites/specialise.hpp"

#include <algorithm>

#include "backends/cpu/rewrites/product_rewrites.hpp"
#include "backends/cpu/rewrites/weight_packing.hpp"
#include "base/axis_orders.hpp"

namespace plait::cpu {
namespace {

using ir::Expr;
using ir::NodeId;

// For each node, whether it or something elementwise made of it goes to a convolution or pooling,
// or has its channels turned last, as where an image becomes tokens.
std::vector<bool> find_pixel_feeders(const ir::Graph& graph) {
  std::vector<bool> feeds(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    const auto* turn = node.as<ir::Transpose>();
    if (ir::is<ir::Conv, ir::Pool>(node.op) ||
        (turn && node.rank() > 2 && turn->order.back() == 1)) {
      feeds[node.args[0]] = true;
    } else if (feeds[id] && node.as<ir::Reshape>()) {
      if (node.rank() > 1 && axis_after_reshape(node.shape, 1, graph[node.args[0]].shape) == 1)
        feeds[node.args[0]] = true;
    } else if (feeds[id] &&
               ir::is<ir::Apply, ir::Cast, ir::Concat, ir::Slice, ir::Resize>(node.op)) {
      for (const NodeId arg : node.args) feeds[arg] = true;
    }
  }
  return feeds;
}

// An image of one channel lies both ways, but its strides say which way the caller means.
bool is_one_channel_last(Expr image) {
  const auto* input = image.node().as<ir::Input>();
  return input && image.extent(1) == 1 && image.graph().inputs[input->index].strides[1] == 1;
}

// Images keep the layout that they come in, except that a chain with constant weights changes to
// channels-last. Weights that may change are read as stored, which usually suits planar images.
bool wants_channels_last(Expr x, bool feeds_pixels, Facts& facts) {
  constexpr int64_t kLeastChannels = 16;
  const bool widens = x.node().as<ir::Conv>() && x.extent(1) > 1;
  return facts.inner_axis(x.arg(0)) == 1 || (widens && is_one_channel_last(x.arg(0))) ||
         (x.node().as<ir::Conv>() && feeds_pixels && facts.is_constant(x.arg(1)) &&
          x.extent(1) >= kLeastChannels);
}

}  // namespace

void specialise_products(ir::Graph& graph, const Options& options) {
  const auto has = [&]<class... Kinds>() {
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (ir::is<Kinds...>(graph[id].op)) return true;
    }
    return false;
  };
  if (!has.operator()<ir::MatMul, ir::Conv, ir::Pool>()) return;
  if (has.operator()<ir::Conv>()) fold_batch_norms(graph);

  const std::vector<bool> feeds_pixels = find_pixel_feeders(graph);
  Facts facts;
  // All layouts come first: asking about a node that a rewrite has added settles all before it.
  for (NodeId id = 0; id < std::ssize(feeds_pixels); ++id) {
    const Expr x(graph, id);
    if (ir::is<ir::Conv, ir::Pool>(x.node().op) &&
        wants_channels_last(x, feeds_pixels[id], facts)) {
      facts.set_inner_axis(x, 1);
    }
  }
  for (NodeId id = 0; id < std::ssize(feeds_pixels); ++id) {
    const Expr x(graph, id);
    const ir::Op& op = x.node().op;
    if (!ir::is<ir::MatMul, ir::Conv, ir::Pool>(op) || facts.is_constant(x) ||
        element_count(x.node().shape) == 0) {
      continue;
    }
    graph.current_origin = x.node().origin;
    const Expr replacement = ir::is<ir::MatMul>(op) ? specialised_matmul(x, facts)
                             : ir::is<ir::Conv>(op) ? specialised_convolution(x, facts, options)
                                                    : specialised_pool(x, facts);
    graph.replace(id, replacement.id());
  }
  graph.tidy();
  gather_from_packed_weights(graph);
}

Dims window_order(const ir::Graph& graph, NodeId id, int index) {
  const ir::Node& node = graph[id];
  const auto* conv = node.as<ir::Conv>();
  const bool on_library = conv && conv->method == ir::Conv::Method::library;
  bool channels_last = conv ? conv->channels_last : node.as<ir::Pool>()->channels_last;
  if (on_library && index == (conv->direction == ir::Conv::Direction::backward_weights ? -1 : 1)) {
    channels_last = false;
  }
  if (conv && conv->shifts_planes) return index == 0 ? identity_order(node.rank()) : Dims{};
  if (!on_library) {
    if (conv && conv->direction == ir::Conv::Direction::backward_weights && index != 0) return {};
    // Overlapping windows read each pixel several times, which repays turning the image round.
    const bool turns_image = conv && element_count(conv->kernel) > 1 &&
                             (channels_last || conv->product.packed_group != 0);
    channels_last = index == 0 ? turns_image : index == -1 && channels_last;
    if (!channels_last) return {};
  }
  return image_order(graph[node.args[0]].rank(), channels_last);
}

}  // namespace plait::cpu
