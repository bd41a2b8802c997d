// The encodings SOP1, SOP2, SOPC, SOPK and SOPP.
#include "decoder.h"

static const Operation *identify_scalar(Decoder *decoder) {
    switch (field(decoder, 29, 23)) {
    case 0x7d: return identify(decoder, SOP1, field(decoder, 15, 8));
    case 0x7e: return identify(decoder, SOPC, field(decoder, 22, 16));
    case 0x7f: return identify(decoder, SOPP, field(decoder, 22, 16));
    default:
        return field(decoder, 29, 28) == 3 ? identify(decoder, SOPK, field(decoder, 27, 23))
                                           : identify(decoder, SOP2, field(decoder, 29, 23));
    }
}

void decode_scalar(Decoder *decoder) {
    const Operation *operation = identify_scalar(decoder);
    if (!operation) return;
    Instruction *instruction = decoder->instruction;
    Encoding encoding = instruction->opcode->encoding;
    unsigned destination = field(decoder, 22, 16), used = 0;
    unsigned codes[3] = {encoding == SOPK ? destination : field(decoder, 7, 0),
                         field(decoder, 15, 8)};
    instruction->result = scalar_result(decoder, destination, operation->result);
    for (unsigned i = 0; i < 3; i++) {
        Type type = operation->sources[i];
        Operand *source = &instruction->sources[i];
        if (type == TYPE_SIMM || type == TYPE_UIMM)
            *source = immediate_operand(field(decoder, encoding == SOP1 ? 7 : 15, 0), type);
        else if (type == TYPE_K32)
            *source = source_operand(decoder, CODE_LITERAL, type);
        else if (i == 2 && operation->flags & ACCUMULATES)
            *source = instruction->result;
        else if (is_operation(instruction, OP_s_set_gpr_idx_on))
            *source = source_operand(decoder, codes[0], type);
        else
            *source = source_operand(decoder, codes[used++], type);
    }
    if (is_operation(instruction, OP_s_set_gpr_idx_on))
        instruction->sources[1] = immediate_operand(codes[1], TYPE_UIMM);
    refuse_if(decoder,
              is_operation(instruction, OP_s_barrier_signal) &&
                  instruction->sources[0].constant != UINT64_MAX,
              "named barriers are not implemented");
}
