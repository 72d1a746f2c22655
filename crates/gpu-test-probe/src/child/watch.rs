//! The child's side of a [`Watch`](crate::Watch).

use std::time::{Duration, Instant};

use nvml_wrapper::{EventSet, Nvml};

use super::{Parent, nvml};
use crate::machine::Health;
use crate::protocol::{Conclusion, Message};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn run(parent: &mut Parent<'_>) -> Conclusion {
    let Ok(nvml) = Nvml::init() else { return Conclusion::NoDriver };
    let events = register(&nvml);
    while parent.state.is_ok() {
        parent.send(&Message::Sample(nvml::sample(&nvml)));
        let next_sample = Instant::now() + SAMPLE_INTERVAL;
        let time_left = || next_sample.saturating_duration_since(Instant::now());
        while let Some((events, uuids)) = events.as_ref().filter(|_| !time_left().is_zero()) {
            let millis = u32::try_from(time_left().as_millis()).unwrap_or_default();
            let Ok(event) = events.wait(millis) else { break };
            let Some(nvml_wrapper::enums::event::XidError::Value(code)) = event.event_data else {
                continue;
            };
            // A card that has fallen off the bus no longer tells its UUID.
            let known = uuids.iter().find(|(handle, _)| *handle == nvml::handle(&event.device));
            if let Some((_, uuid)) = known {
                parent.send(&Message::Xid { uuid: uuid.clone(), code });
            }
        }
        std::thread::sleep(time_left());
    }
    Conclusion::Health(Health::Healthy)
}

/// Asks for the Xid errors of each card that can report them. Also returns those cards' handles and
/// UUIDs.
#[cfg(target_os = "linux")]
fn register(nvml: &Nvml) -> Option<(EventSet<'_>, Vec<(usize, String)>)> {
    use nvml_wrapper::bitmasks::event::EventTypes;

    let xid = EventTypes::CRITICAL_XID_ERROR;
    let mut events = nvml.create_event_set().ok()?;
    let mut uuids = Vec::new();
    for card in nvml::cards(nvml) {
        if card.supported_event_types().is_ok_and(|types| types.contains(xid)) {
            events = card.register_events(xid, events).ok()?;
            uuids.extend(card.uuid().map(|uuid| (nvml::handle(&card), uuid)));
        }
    }
    Some((events, uuids))
}

#[cfg(not(target_os = "linux"))]
fn register(_: &Nvml) -> Option<(EventSet<'_>, Vec<(usize, String)>)> {
    None
}
