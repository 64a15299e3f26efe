// What Python loads: a handler of XLA's for each job, and a question about the processor.
#include "jobs.h"
#include "xla/ffi/api/ffi.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

namespace ffi = xla::ffi;
using Numbers = ffi::Span<const double>;

Array array_of(const ffi::AnyBuffer& buffer) {
  return {buffer.untyped_data(), buffer.size_bytes(), buffer.dimensions().begin()};
}

Request request_of(ffi::ThreadPool& pool, ffi::RemainingArgs inputs, ffi::RemainingRets outputs) {
  Request request;
  for (size_t i = 0; i < inputs.size(); ++i)
    request.inputs[i] = array_of(*inputs.get<ffi::AnyBuffer>(i));
  for (size_t i = 0; i < outputs.size(); ++i)
    request.outputs[i] = array_of(**outputs.get<ffi::AnyBuffer>(i));
  const ffi::AnyBuffer matrices = **outputs.get<ffi::AnyBuffer>(0);
  request.output_count = int(outputs.size());
  request.batch_rank = int(matrices.dimensions().size()) - 2;
  request.is_complex = matrices.element_type() == ffi::C64 || matrices.element_type() == ffi::C128;
  request.threads = int(pool.num_threads());
  request.schedule = [&pool](std::function<void()> task) { pool.Schedule(std::move(task)); };
  return request;
}

// The types that the jobs take for XLA's attributes.
const double* plain(Numbers numbers) { return numbers.begin(); }

template <class T>
T plain(T value) {
  return value;
}

// An exception, such as for lack of memory, must not unwind into XLA.
template <auto job>
constexpr auto kGuarded = [](ffi::ThreadPool pool, ffi::RemainingArgs inputs,
                             ffi::RemainingRets outputs, auto... attributes) {
  try {
    job(request_of(pool, inputs, outputs), plain(attributes)...);
    return ffi::Error::Success();
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("matrix_online's kernel failed: ") + error.what());
  }
};

auto arrays() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets(); }

}  // namespace

#define HANDLER(job, binding)                                           \
  EXPORT XLA_FFI_Error* matrix_online_##job(XLA_FFI_CallFrame* frame) { \
    static auto* handler = (binding).To(kGuarded<run_##job>).release(); \
    return handler->Call(frame);                                        \
  }

HANDLER(decompose, arrays())
HANDLER(gibbs, arrays().Attr<Numbers>("polynomial"))
HANDLER(second_order, arrays().Attr<Numbers>("polynomial").Attr<bool>("iprod"))
HANDLER(adahedge, arrays().Attr<bool>("prior").Attr<bool>("discounted"))
HANDLER(lanes, arrays().Attr<int32_t>("rule").Attr<bool>("rotations").Attr<bool>("discounted"))

// The widest vectors that this processor runs. Ask the baseline build: the others may not load.
EXPORT int matrix_online_widest_vector_bytes() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 16;
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") ? 64 : 32;
#else
  return 16;
#endif
}
