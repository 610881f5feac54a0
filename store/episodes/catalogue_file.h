// .tdstore/episodes.mdb: the catalogue as of some flush, so that a handle need not scan every link.
#pragma once

#include <functional>

#include "store/episodes/record.h"

namespace tdstore::core {

// Gives the file's episodes that have rows in the window, by id, and returns the id up to which it
// covers the rows. A file that is missing, damaged or ahead of the window covers none.
int64_t read_catalogue_file(Session& session, const Window& window,
                            const std::function<void(EpisodeRecord&&)>& take);

// Rewrites the file if it has fallen well behind `flushed`. The caller holds the flush mutex.
void refresh_catalogue_file(Session& session, const Window& flushed);

}  // namespace tdstore::core
