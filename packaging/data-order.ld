/* The constants of the libraries for TLS, patterns and archives are kept apart from those that every daemon reads.
   Those of h2, kube and reqwest are not, since the daemon's own HTTP server shares generic code with them. */
SECTIONS {
  .rodata.rare : {
    *libaho_corasick-*(.rodata .rodata.*)
    *libicu_*(.rodata .rodata.*)
    *libidna*(.rodata .rodata.*)
    *libregex*(.rodata .rodata.*)
    *libring-*(.rodata .rodata.*)
    *librustls*(.rodata .rodata.*)
    *libunicode_*(.rodata .rodata.*)
    *libzlib_rs-*(.rodata .rodata.*)
    *libzstd*(.rodata .rodata.*)
  }
} INSERT AFTER .rodata;
