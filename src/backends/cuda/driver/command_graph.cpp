#include "backends/cuda/driver/command_graph.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace plait::cuda {
namespace {

std::vector<cudaGraphNode_t> last_captured(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* nodes = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  check(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &nodes, &edges, &count),
        "inspect a capture");
  return {nodes, nodes + count};
}

// The nodes from `last` back to `before`. Empty unless they form a chain.
std::vector<cudaGraphNode_t> chain_between(const std::vector<cudaGraphNode_t>& before,
                                           std::vector<cudaGraphNode_t> last) {
  std::vector<cudaGraphNode_t> chain;
  while (!std::ranges::is_permutation(last, before)) {
    if (last.size() != 1) return {};
    chain.push_back(last[0]);
    size_t count = 0;
    check(cudaGraphNodeGetDependencies(chain.back(), nullptr, nullptr, &count), "inspect a graph");
    last.resize(count);
    std::vector<cudaGraphEdgeData> edges(count);
    if (count > 0)
      check(cudaGraphNodeGetDependencies(chain.back(), last.data(), edges.data(), &count),
            "inspect a graph");
  }
  return chain;
}

// False if the two are not the same work at other addresses.
bool copy_arguments(cudaGraphExec_t instance, cudaGraphNode_t to, cudaGraphNode_t from) {
  const auto get = driver().get_kernel_node;
  const auto set = driver().set_kernel_node;
  cudaGraphNodeType old_type{}, type{};
  check(cudaGraphNodeGetType(to, &old_type), "inspect a graph");
  check(cudaGraphNodeGetType(from, &type), "inspect a graph");
  if (type != old_type) return false;
  if (type == cudaGraphNodeTypeMemset) {
    cudaMemsetParams fill{};
    return cudaGraphMemsetNodeGetParams(from, &fill) == cudaSuccess &&
           cudaGraphExecMemsetNodeSetParams(instance, to, &fill) == cudaSuccess;
  }
  CUDA_KERNEL_NODE_PARAMS old_kernel{}, kernel{};
  return type == cudaGraphNodeTypeKernel && get(to, &old_kernel) == CUDA_SUCCESS &&
         get(from, &kernel) == CUDA_SUCCESS && kernel.func == old_kernel.func &&
         kernel.kern == old_kernel.kern && set(instance, to, &kernel) == CUDA_SUCCESS;
}

}  // namespace

void CommandGraph::replay(std::span<std::byte* const> buffers, Enqueue enqueue,
                          cudaStream_t stream) {
  const std::lock_guard lock(mutex_);
  if (!std::ranges::equal(buffers, buffers_)) {
    // Forgotten first, so that a failure part of the way leads to a fresh recording.
    const std::vector<std::byte*> recorded = std::exchange(buffers_, {});
    const auto has_moved = [&](const Address& address) {
      return buffers[address.buffer] != recorded[address.buffer];
    };
    std::vector<size_t> moved;
    for (size_t i = 0; i < launches_.size() && !recorded.empty(); ++i) {
      if (std::ranges::any_of(launches_[i].addresses, has_moved)) moved.push_back(i);
    }
    if (recorded.empty() || !patch(moved, enqueue)) record(enqueue);
    buffers_.assign_range(buffers);
  }
  check(cudaGraphLaunch(instance_.get(), stream), "launch a graph");
}

// One stream records everything, and is told before each launch which nodes that follows. So the
// graph holds no events, and a single path is a plain chain.
CommandGraph::Graph CommandGraph::capture(std::span<const size_t> launches, bool with_edges,
                                          Enqueue enqueue, std::vector<Nodes>& nodes) {
  cudaStream_t stream = recorder_.get();
  if (!stream) {
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
    recorder_.reset(stream);
  }
  cudaGraph_t graph = nullptr;
  std::vector<Nodes> ends;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "begin a capture");
  try {
    for (const size_t launch : launches) {
      Nodes before;
      for (size_t i = 0; with_edges && i < predecessors_[launch].size(); ++i) {
        const Nodes& end = ends[predecessors_[launch][i]];
        before.append_range(end);
      }
      check(cudaStreamUpdateCaptureDependencies(stream, before.data(), nullptr, before.size(),
                                                cudaStreamSetCaptureDependencies),
            "order a graph");
      enqueue(launch, stream);
      nodes.push_back(chain_between(before, ends.emplace_back(last_captured(stream))));
    }
    // A capture must end with the stream after every node.
    for (Nodes& end : ends) {
      check(cudaStreamUpdateCaptureDependencies(stream, end.data(), nullptr, end.size(),
                                                cudaStreamAddCaptureDependencies),
            "order a graph");
    }
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "record a graph");
  return Graph(graph);
}

void CommandGraph::record(Enqueue enqueue) {
  std::vector<size_t> all(launches_.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<Nodes> nodes;
  Graph graph = capture(all, true, enqueue, nodes);
  cudaGraphExecUpdateResultInfo outcome{};
  const bool updated =
      instance_ && cudaGraphExecUpdate(instance_.get(), graph.get(), &outcome) == cudaSuccess;
  // A patch or an update that was refused must not show in the host's own check for errors.
  if (instance_) cudaGetLastError();
  if (updated) return;
  cudaGraphExec_t instance = nullptr;
  check(cudaGraphInstantiate(&instance, graph.get(), 0), "instantiate a graph");
  instance_.reset(instance);
  graph_ = std::move(graph);
  nodes_ = std::move(nodes);
}

// A library's arguments are opaque, so the launches are captured again and their arguments copied.
bool CommandGraph::patch(std::span<const size_t> launches, Enqueue enqueue) {
  if (launches.empty()) return true;
  std::vector<Nodes> nodes;
  const Graph graph = capture(launches, false, enqueue, nodes);
  for (size_t i = 0; i < launches.size(); ++i) {
    const Nodes& recorded = nodes_[launches[i]];
    if (recorded.empty() || recorded.size() != nodes[i].size()) return false;
    for (size_t k = 0; k < recorded.size(); ++k) {
      if (!copy_arguments(instance_.get(), recorded[k], nodes[i][k])) return false;
    }
  }
  return true;
}

}  // namespace plait::cuda
