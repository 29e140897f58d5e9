/* The constants of the libraries for TLS, HTTP/2, patterns and archives are kept apart from those that every daemon reads. */
SECTIONS {
  .rodata.rare : {
    *libaho_corasick-*(.rodata .rodata.*)
    *libh2-*(.rodata .rodata.*)
    *libicu_*(.rodata .rodata.*)
    *libidna*(.rodata .rodata.*)
    *libkube*(.rodata .rodata.*)
    *libregex*(.rodata .rodata.*)
    *libreqwest-*(.rodata .rodata.*)
    *libring-*(.rodata .rodata.*)
    *librustls*(.rodata .rodata.*)
    *libunicode_*(.rodata .rodata.*)
    *libzlib_rs-*(.rodata .rodata.*)
    *libzstd*(.rodata .rodata.*)
  }
} INSERT AFTER .rodata;
