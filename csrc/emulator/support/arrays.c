#include "arrays.h"

#include <stdlib.h>
#include <string.h>

bool grow_array(void *array, size_t count, size_t element_bytes) {
    // The capacity is the next power of two, so it needs no field of its own.
    if (count & (count - 1)) return true;
    void *elements;
    memcpy(&elements, array, sizeof elements);
    elements = realloc(elements, (count ? 2 * count : 1) * element_bytes);
    if (elements) memcpy(array, &elements, sizeof elements);
    return elements != NULL;
}
