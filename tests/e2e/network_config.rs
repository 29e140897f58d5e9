//! Networks, ports and Services, as `check` reads them.
