/* A panic aborts, and a stripped binary has no backtrace to print, so dacapo's own code needs no tables to unwind by. */
SECTIONS { /DISCARD/ : { *dacapo-*.o(.eh_frame) } } INSERT AFTER .text;
