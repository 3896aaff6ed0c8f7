/* The static programs abort on a panic, and are stripped, so nothing reads their unwinding
   tables. The standard library and libc bring them along whatever the compiler is told. */
SECTIONS { /DISCARD/ : { *(.eh_frame) *(.gcc_except_table*) } } INSERT AFTER .text;
