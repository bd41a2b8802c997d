// Unpacks the elements that a run of registers holds in each lane.
#pragma once

#include "lanes.h"

// Element e of lane l goes to out[e * taken + l], for the first `taken` lanes: a multiple of 16.
// The elements are not f64 or i32.
void unpack_elements(float *restrict out, const Wave *wave, const uint32_t *restrict registers,
                     Element element, unsigned count, unsigned taken);
