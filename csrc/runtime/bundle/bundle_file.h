/* Reading a bundle from front to back, and checking every byte of it. */
#ifndef GFXPACK_BUNDLE_FILE_H
#define GFXPACK_BUNDLE_FILE_H

#include "manifest.h"

#include <stdio.h>

typedef struct {
    const char *path;
    FILE *file;
    uint64_t bytes, position;
    uint8_t *manifest_data;
    size_t manifest_bytes;
    uint8_t *stored; /* The blob that was read last, as the file holds it. */
} bundle_file;

/* Reads up to the first blob. Both structures start zeroed, and need freeing even on failure. */
gfxpack_status bundle_file_open(bundle_file *bundle, const char *path,
                                const gfxpack_options *options, manifest *contents,
                                gfxpack_error *error);
/* Reads the next blob, whose index that must be, into `stored`. */
gfxpack_status bundle_file_read_blob(bundle_file *bundle, const manifest *contents, size_t index,
                                     gfxpack_error *error);
void bundle_file_close(bundle_file *bundle);

gfxpack_status bundle_file_damaged(const bundle_file *bundle, const char *how,
                                   gfxpack_error *error);

#endif
