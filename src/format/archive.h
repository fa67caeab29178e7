/* A zip archive of arrays, as NumPy's .npz is, or of whole checkpoints, as Stable-Baselines3 saves. */
#ifndef SP_FORMAT_ARCHIVE_H
#define SP_FORMAT_ARCHIVE_H

#include "format/catalog.h"
#include "io/zip.h"

/* Adds each array under its member's name, and what each checkpoint holds under its file's stem. A member
 * called `data` gives settings, and other members are passed over. */
bool sp_archive_add(SpRuntime *rt, const SpZip *zip, SpCatalog *catalog);

#endif
