/* Checking a bundle without a device, and handing its manifest over. */
#include "../bundle/bundle_file.h"
#include "tools.h"

#include <stdlib.h>

gfxpack_status gfxpack_tools_check_file(const char *path, gfxpack_tools_layout *layout,
                                        gfxpack_error *error) {
    bundle_file bundle = {0};
    manifest contents = {0};
    gfxpack_status status =
        bundle_file_open(&bundle, path, &(gfxpack_options){0}, &contents, error);
    layout->header_bytes = bundle.position - bundle.manifest_bytes;
    for (size_t i = 0; i < contents.blob_count && !status; i++)
        status = bundle_file_read_blob(&bundle, &contents, i, error);
    if (!status) {
        layout->manifest = bundle.manifest_data;
        layout->manifest_bytes = bundle.manifest_bytes;
        bundle.manifest_data = NULL;
    }
    bundle_file_close(&bundle);
    pool_free(contents.memory);
    return status;
}

void gfxpack_tools_free(void *data) {
    free(data);
}
