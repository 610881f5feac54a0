// .tdstore/episodes.mdb: the catalogue as of some flush, so that a handle need not scan every link.
#pragma once

#include <functional>

#include "store/episodes/catalogue.h"

namespace tdstore::core {

// Gives the file's episodes that have rows in the window, by id, and returns the id up to which it
// covers the rows. A file that is missing, damaged or ahead of the window covers none.
int64_t read_catalogue_file(Ring& ring, const Window& window,
                            const std::function<void(EpisodeRecord&&)>& take);

// The caller holds the flush mutex.
void write_catalogue_file(const Home& home, const Catalogue& catalogue);

}  // namespace tdstore::core
