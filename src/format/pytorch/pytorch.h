/* What the files of the PyTorch format share. */
#ifndef SP_FORMAT_PYTORCH_H
#define SP_FORMAT_PYTORCH_H

#include "format/format.h"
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

/* Gives each class of a TorchScript module its `weights`, from the source text in the archive. */
bool sp_torch_script_read_classes(SpRuntime *rt, const SpTorchArchive *archive, SpPickles *pickles);

extern const SpEncoder sp_pytorch_encoder;

#endif
