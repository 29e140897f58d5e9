/* A panic aborts, and a stripped binary has no backtrace to print, so nothing needs the tables to unwind by. */
SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT AFTER .text;
