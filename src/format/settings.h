/* The JSON in which Stable-Baselines3 keeps an agent's settings beside its weights. */
#ifndef SP_FORMAT_SETTINGS_H
#define SP_FORMAT_SETTINGS_H

#include "format/catalog.h"

/* Adds the blob's text as the metadata `name`, and its values under dotted names below that. A blob that is
 * not JSON adds nothing. */
bool sp_add_settings(SpRuntime *rt, SpCatalog *catalog, SpString name, const SpBlob *blob);

#endif
