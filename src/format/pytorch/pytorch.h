/* What the files of the PyTorch format share. */
#ifndef SP_FORMAT_PYTORCH_H
#define SP_FORMAT_PYTORCH_H

#include "format/format.h"
#include "format/pickle/storages.h"

/* Gives each class of a TorchScript module its `weights`, from the source text in the archive. */
bool sp_torch_script_read_classes(SpRuntime *rt, const SpTorchArchive *archive, SpPickles *pickles);

extern const SpEncoder sp_pytorch_encoder;

#endif
