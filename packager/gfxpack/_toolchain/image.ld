/* A kernel for a CPU: a header, the entry point, other code, then constants. It runs at any
   address without relocation, from pages that nothing writes. */
ENTRY(entry)
SECTIONS {
    .image 0 : {
        QUAD(0x436b636170786667) /* "gfxpackC" */
        QUAD(SIZEOF(.image))
        KEEP(*(.text.entry))
        *(.text .text.* .rodata .rodata.*)
    }
    .variables : { *(.data .data.* .bss .bss.* .got .got.*) }
    .relocations : { *(.rela.*) }
    /DISCARD/ : { *(.dyn* .*hash .interp .eh_frame .comment .note*) }
}
ASSERT(entry == 16, "the entry point must follow the header")
ASSERT(SIZEOF(.variables) + SIZEOF(.relocations) == 0,
       "a kernel cannot have variables or tables of addresses")
