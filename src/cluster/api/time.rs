//! Converting times to and from those of k8s-openapi, which uses another major version of jiff.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use k8s_openapi::jiff::Timestamp as ApiTimestamp;

pub fn to_time(time: Timestamp) -> Time {
    Time(to_api(time))
}

pub fn to_micro_time(time: Timestamp) -> MicroTime {
    MicroTime(to_api(time))
}

pub fn from_time(Time(time): &Time) -> Timestamp {
    from_api(*time)
}

pub fn from_micro_time(MicroTime(time): &MicroTime) -> Timestamp {
    from_api(*time)
}

fn to_api(time: Timestamp) -> ApiTimestamp {
    let limit = if time.as_second() < 0 { ApiTimestamp::MIN } else { ApiTimestamp::MAX };
    ApiTimestamp::new(time.as_second(), time.subsec_nanosecond()).unwrap_or(limit)
}

fn from_api(time: ApiTimestamp) -> Timestamp {
    let limit = if time.as_second() < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::new(time.as_second(), time.subsec_nanosecond()).unwrap_or(limit)
}
