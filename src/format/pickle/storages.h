/* Finding the storages that a pickle refers to, in each of the three places where PyTorch puts them. */
#ifndef SP_FORMAT_PICKLE_STORAGES_H
#define SP_FORMAT_PICKLE_STORAGES_H

#include "format/pickle/pickle.h"
#include "io/zip.h"

/* The members of an archive lie in one folder, of any name. */
typedef struct {
  const SpZip *zip;
  SpString folder; /* with its slash */
} SpTorchArchive;

/* Sets `*index` to that of the member FOLDER/SUBFOLDER/NAME, or to -1. */
bool sp_torch_find_member(SpRuntime *rt, const SpTorchArchive *archive, const char *subfolder, SpString name,
                          int64_t *index);

/* pickle.dump, unlike torch.save, puts each storage in the pickle, as the bytes of a whole file. This parses
 * those files. */
bool sp_torch_locate_embedded(SpRuntime *rt, SpPickles *pickles);

/* Since version 1.6, each is a member in the archive's `subfolder`. */
bool sp_torch_locate_zipped(SpRuntime *rt, const SpTorchArchive *archive, const char *subfolder,
                            SpPickles *pickles);

/* Before that, they follow five pickles. Returns the checkpoint's value, or NULL on failure. */
SpPyValue *sp_unpickle_legacy(SpRuntime *rt, SpSource *source, int64_t offset, SpPickles *pickles);

#endif
