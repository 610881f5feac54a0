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

TensorDict Store::get_with(const at::Tensor& ids, const GetOptions& options) const {
  const core::Decode decode = options.decode ? core::Decode::all : core::Decode::all_but_jpeg;
  Ids given(ids, "ids");
  const core::Batch batch = options.keep_shape
                                ? engine_.get_in_shape(given.given(), options.keys, decode)
                                : engine_.get(given.one_per_row(engine_), options.keys, decode);
  give_warnings();
  return from_batch(batch, options.keep_shape && ids.dim() == 0);
}

}  // namespace tdstore
