/* A panic aborts, and a stripped binary has no backtrace to print, so nothing needs the tables to unwind by. */
SECTIONS { /DISCARD/ : { *(.eh_frame .gcc_except_table .gcc_except_table.*) } } INSERT AFTER .text;
