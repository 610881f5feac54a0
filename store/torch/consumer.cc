#include "tdstore/consumer.h"

#include "store/torch/convert.h"
#include "store/torch/ids.h"

namespace tdstore {

std::optional<TensorDict> Consumer::take(std::optional<Seconds> timeout) {
  const std::optional<core::Taken> taken = engine_.take({.timeout = timeout});
  if (!taken) return std::nullopt;
  try {
    pass_on(engine_.take_warnings());
    return from_batch(taken->batch);
  } catch (...) {
    // The caller never gets these rows, so its next call must not acknowledge them.
    engine_.put_back(taken->ids);
    throw;
  }
}

int64_t Consumer::ack(const std::optional<at::Tensor>& ids) {
  return ids ? engine_.ack(Ids(*ids, "ids").values()) : engine_.ack();
}

int64_t Consumer::release(const std::optional<at::Tensor>& ids) {
  return ids ? engine_.release(Ids(*ids, "ids").values()) : engine_.release();
}

void Queue::put(const std::optional<TensorDict>& item, std::optional<Seconds> timeout) {
  item ? engine_.put(Input(*item).fields(), timeout) : engine_.put({}, timeout);
  pass_on(engine_.store().take_warnings());
}

std::optional<TensorDict> Queue::get(std::optional<Seconds> timeout) {
  const std::optional<core::Batch> item = engine_.get(timeout);
  return item ? std::optional(from_batch(*item, true)) : std::nullopt;
}

}  // namespace tdstore
