//! A request that parses can be written again, and its patterns can be matched.
#![no_main]

use dacapo::control::Request;
use dacapo::policy::{Core, Mode, Now, Resume};
use dacapo::spec::Spec;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(request) = serde_json::from_slice::<Request>(bytes) else { return };
    serde_json::from_slice::<Request>(&serde_json::to_vec(&request).unwrap()).unwrap();
    if let Request::Status { targets } = request {
        let spec = Spec { processes: [("web:0".into(), Default::default())].into(), ..Spec::default() };
        let (core, _) = Core::resume(Now::default(), Resume::fresh(spec.into(), Mode::Daemon));
        let _ = targets.resolve(&core);
    }
});
