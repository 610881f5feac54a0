// The calls of tdstore::Store that deal with rows around a row.

#include "tdstore/core/steps.h"

#include "store/torch/convert.h"
#include "store/torch/ids.h"

namespace tdstore {

std::pair<at::Tensor, at::Tensor> Store::shift(const at::Tensor& ids,
                                               const at::Tensor& offsets) const {
  const core::Shifted shifted =
      engine_.shift(Ids(ids, "ids").given(), Ids(offsets, "offsets").given());
  give_warnings();
  return {wrap(DType::int64, shifted.shape, shifted.ids),
          wrap(DType::boolean, shifted.shape, shifted.mask)};
}

std::pair<at::Tensor, at::Tensor> Store::locate(const at::Tensor& ids) const {
  const core::Located located = engine_.locate(Ids(ids, "ids").given().values);
  give_warnings();
  return {wrap(DType::int64, ids.sizes(), located.episodes),
          wrap(DType::int64, ids.sizes(), located.steps)};
}

TensorDict Store::get_in_shape(const at::Tensor& ids, const Keys& keys) const {
  const core::Batch batch = engine_.get_in_shape(Ids(ids, "ids").given(), keys);
  give_warnings();
  return from_batch(batch, ids.dim() == 0);
}

}  // namespace tdstore
