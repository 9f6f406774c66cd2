// The libtorch calls that need CUDA's headers. With a CPU-only torch, each one fails.

#include <cstdint>
#include <cstdio>
#include <cstring>

#include "bridge.h"

#ifdef AUTOTUNE_CUDA
#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <deque>
#define WITH_CUDA(...) guarded([&] { __VA_ARGS__ })
#else
#define WITH_CUDA(...) "this PyTorch was built without CUDA"
#endif

extern "C" {

const char* autotune_cuda_count(int* count) {
  return WITH_CUDA(*count = c10::cuda::device_count_ensure_non_zero(););
}

const char* autotune_cuda_select(int index, char* name, size_t capacity, char* uuid, uint64_t* memory_bytes) {
  return WITH_CUDA(
      at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
      c10::cuda::set_device(index);
      const auto* card = at::cuda::getDeviceProperties(index);
      std::snprintf(name, capacity, "%s", card->name);
      std::memcpy(uuid, card->uuid.bytes, 16);
      *memory_bytes = card->totalGlobalMem;);
}

const char* autotune_cuda_peak_bytes(uint64_t* reserved, uint64_t* allocated) {
  return WITH_CUDA(
      const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device());
      // Entry 0 is the total over the allocator's pools.
      *reserved = stats.reserved_bytes[0].peak;
      *allocated = stats.allocated_bytes[0].peak;);
}

const char* autotune_cuda_limit_lead(size_t steps) {
  return WITH_CUDA(
      thread_local std::deque<c10::Event> marks;
      marks.emplace_back(c10::DeviceType::CUDA).record(c10::cuda::getCurrentCUDAStream());
      for (; marks.size() > steps; marks.pop_front()) marks.front().synchronize(););
}

const char* autotune_cuda_leave_default_stream() {
  return WITH_CUDA(c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool()););
}

const char* autotune_graph_begin(void** graph) {
  return WITH_CUDA(
      // The graph has a pool of its own, and cannot use the blocks that eager passes left cached.
      c10::cuda::CUDACachingAllocator::emptyCache();
      auto* fresh = new at::cuda::CUDAGraph();
      *graph = fresh;
      // In the global mode, a loader thread that allocates pinned memory would break the capture.
      fresh->capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal););
}

const char* autotune_graph_end(void* graph) {
  return WITH_CUDA(static_cast<at::cuda::CUDAGraph*>(graph)->capture_end(););
}

const char* autotune_graph_replay(void* graph) {
  return WITH_CUDA(static_cast<at::cuda::CUDAGraph*>(graph)->replay(););
}

}  // extern "C"
