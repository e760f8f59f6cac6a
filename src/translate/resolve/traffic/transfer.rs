//! Checks `compressor`, `bandwidthLimit` and `httpUpgrade`, and builds their models.

use super::{list, optional, present, required, shared};
use crate::{
    api::backend_traffic::{BackendTrafficSpec, Bandwidth, BandwidthLimit, BandwidthUnit, HttpUpgrade},
    translate::{
        model::traffic::{Bandwidths, Traffic, Tunnel},
        resolve::{
            fault::{At, Fault, quoted},
            values,
        },
    },
};

/// Envoy compresses nothing shorter.
const SHORTEST: i64 = 30;

pub(super) fn check(spec: &BackendTrafficSpec, traffic: &mut Traffic) -> Result<(), Fault> {
    let (field, compressors) = match spec.compressor {
        Some(_) => ("compressor", &spec.compressor),
        None => ("compression", &spec.compression),
    };
    traffic.encodings.extend(list(field, compressors, |each| {
        let shortest =
            shared::quantity(&each.min_content_length, SHORTEST..=1 << 30).at("minContentLength")?;
        Ok((*required("type", &each.r#type)?, shortest))
    })?);
    traffic.bandwidths = optional("bandwidthLimit", &spec.bandwidth_limit, bandwidths)?.unwrap_or_default();

    let upgrades = list("httpUpgrade", &spec.http_upgrade, upgrade)?;
    if !upgrades.is_empty() && traffic.request_buffer.is_some() {
        return Err(Fault::unsupported("cannot go with requestBuffer, which waits for a request to end")
            .at("httpUpgrade"));
    }
    traffic.refuses_websockets =
        traffic.request_buffer.is_some() || !upgrades.is_empty() && !upgrades.contains(&None);
    traffic.tunnel = upgrades.into_iter().flatten().next();
    Ok(())
}

fn bandwidths(spec: &BandwidthLimit) -> Result<Bandwidths, Fault> {
    let trailers = spec.response.as_ref().and_then(|response| response.response_trailers.as_ref());
    let prefix = trailers.map(|trailers| match trailers.prefix.as_deref() {
        None | Some("") => Ok(String::new()),
        Some(prefix) => values::token(prefix).map(str::to_ascii_lowercase),
    });
    Ok(Bandwidths {
        request: optional("request", &spec.request, |own| present("limit", &own.limit, kib_per_second))?,
        response: optional("response", &spec.response, |own| present("limit", &own.limit, kib_per_second))?,
        trailer_prefix: prefix.transpose().at("response.responseTrailers.prefix")?,
    })
}

fn kib_per_second(spec: &Bandwidth) -> Result<u32, Fault> {
    let seconds = match required("unit", &spec.unit)? {
        BandwidthUnit::Second => 1,
        BandwidthUnit::Minute => 60,
        BandwidthUnit::Hour => 3600,
    };
    match present("value", &spec.value, shared::bytes_of)? / seconds / 1024 {
        ..1 => Err(Fault::unsupported("is less than 1Ki a second")),
        rate => Ok(u32::try_from(rate).unwrap_or(u32::MAX)),
    }
}

/// `None` for WebSocket.
fn upgrade(spec: &HttpUpgrade) -> Result<Option<Tunnel>, Fault> {
    let name = required("type", &spec.r#type)?;
    match (&*name.to_ascii_lowercase(), &spec.connect) {
        ("websocket", None) => Ok(None),
        ("websocket", Some(_)) => Err(Fault::unsupported("is only for type CONNECT").at("connect")),
        ("connect", Some(own)) if own.terminate == Some(true) => Ok(Some(Tunnel::Terminated)),
        ("connect", _) => Ok(Some(Tunnel::Forwarded)),
        _ => {
            let cause =
                format!("{} is neither websocket nor CONNECT: listeners ignore other offers", quoted(name));
            Err(Fault::unsupported(cause).at("type"))
        }
    }
}
