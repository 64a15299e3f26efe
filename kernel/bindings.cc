// What XLA calls: a handler for each job, which forwards to the build that Python has chosen. So a
// compiled program names no instruction set.
#include <atomic>

#include "jobs.h"
#include "xla/ffi/api/ffi.h"

namespace {

namespace ffi = xla::ffi;
using Build = void (*)(const Request&);

std::atomic<Build> single_build, double_build;

// XLA's own accessors take as long as a small round, to check what Python has already made sure of.
struct Inputs : ffi::RemainingArgs {
  using RemainingArgs::args;
};

struct Outputs : ffi::RemainingRets {
  using RemainingRets::rets;
};

void read_arrays(void* const* buffers, int64_t count, Array* arrays) {
  for (int64_t i = 0; i < count; ++i) {
    const auto& buffer = *static_cast<const XLA_FFI_Buffer*>(buffers[i]);
    size_t bytes = ffi::ByteWidth(ffi::DataType(buffer.dtype));
    for (int64_t axis = 0; axis < buffer.rank; ++axis) bytes *= buffer.dims[axis];
    arrays[i] = {buffer.data, bytes, buffer.dims};
  }
}

template <Job job>
ffi::Error forward(ffi::ThreadPool pool, ffi::RemainingArgs inputs, ffi::RemainingRets outputs,
                   ffi::Span<const double> polynomials, int32_t variant) {
  Request request;
  request.job = job, request.variant = variant, request.polynomials = polynomials.begin();
  const XLA_FFI_Rets& results = *Outputs{outputs}.rets();
  read_arrays(Inputs{inputs}.args()->args, inputs.size(), request.inputs);
  read_arrays(results.rets, results.size, request.outputs);
  const auto& matrices = *static_cast<const XLA_FFI_Buffer*>(results.rets[0]);
  const auto type = ffi::DataType(matrices.dtype);
  request.output_count = int(outputs.size());
  request.batch_rank = int(matrices.rank) - 2;
  request.is_complex = type == ffi::C64 || type == ffi::C128;
  request.threads = int(pool.num_threads());
  request.schedule = [&pool](std::function<void()> task) { pool.Schedule(std::move(task)); };

  // An exception, such as for lack of memory, must not unwind into XLA.
  try {
    (type == ffi::F32 || type == ffi::C64 ? single_build : double_build).load()(request);
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("matrix_online's kernel failed: ") + error.what());
  }
}

template <Job job>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) {
  static auto* handler = ffi::Ffi::Bind()
                             .Ctx<ffi::ThreadPool>()
                             .RemainingArgs()
                             .RemainingRets()
                             .Attr<ffi::Span<const double>>("polynomials")
                             .Attr<int32_t>("variant")
                             .To(&forward<job>)
                             .release();
  return handler->Call(frame);
}

}  // namespace

#define HANDLER(name, job)                                               \
  EXPORT XLA_FFI_Error* matrix_online_##name(XLA_FFI_CallFrame* frame) { \
    return handle<job>(frame);                                           \
  }

HANDLER(decompose, Job::kDecompose)
HANDLER(gibbs, Job::kGibbs)
HANDLER(slope, Job::kSlope)
HANDLER(second_order, Job::kSecondOrder)
HANDLER(hedge, Job::kHedge)
HANDLER(lanes, Job::kLanes)

// Each argument is the `matrix_online_run` of a build.
EXPORT void matrix_online_use(Build for_single, Build for_double) {
  single_build = for_single, double_build = for_double;
}

// The widest vectors that this processor runs.
EXPORT int matrix_online_widest_vector_bytes() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 16;
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") ? 64 : 32;
#else
  return 16;
#endif
}
