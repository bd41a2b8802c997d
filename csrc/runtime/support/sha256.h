/* SHA-256, as FIPS 180-4 defines it. */
#ifndef GFXPACK_SHA256_H
#define GFXPACK_SHA256_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SHA256_BYTES = 32 };

void sha256_digest(const void *data, size_t bytes, uint8_t digest[SHA256_BYTES]);
bool sha256_matches(const void *data, size_t bytes, const uint8_t expected[SHA256_BYTES]);

#endif
