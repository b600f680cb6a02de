//! Tells HTTP clients apart, so that each gets only its share of the service.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Once;

use axum::http::{HeaderMap, HeaderName};

/// The headers in which proxies usually name their client.
const PROXY_HEADERS: [&str; 5] =
    ["x-forwarded-for", "forwarded", "x-real-ip", "cf-connecting-ip", "true-client-ip"];

pub struct Clients {
    /// Where the operator's proxy names the client. Anyone can send any other header, so none is believed.
    trusted_header: Option<HeaderName>,
    warning: Once,
}

impl Clients {
    pub fn new(trusted_header: Option<HeaderName>) -> Self {
        Self { trusted_header, warning: Once::new() }
    }

    /// `None` behind a proxy, whose connections each carry the requests of many clients.
    pub fn of_connection(&self, peer: IpAddr) -> Option<IpAddr> {
        self.trusted_header.is_none().then(|| network_of(peer))
    }

    pub fn of_request(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let Some(trusted) = &self.trusted_header else {
            if let Some(name) = PROXY_HEADERS.iter().find(|name| headers.contains_key(**name)) {
                self.warning.call_once(|| {
                    tracing::warn!(
                        "a request from {peer} has the header {name}, which is not trusted, so all clients \
                         behind that address have one share. If it is your proxy, set SERVE_CLIENT_HEADER={name}"
                    );
                });
            }
            return network_of(peer);
        };
        let last = headers.get_all(trusted).iter().next_back();
        network_of(last.and_then(|value| last_address(value.as_bytes())).unwrap_or(peer))
    }
}

/// A proxy appends the address that it saw. All before it came from the client, who can write anything there.
fn last_address(list: &[u8]) -> Option<IpAddr> {
    let last = str::from_utf8(list.rsplit(|byte| *byte == b',').next()?).ok()?.to_ascii_lowercase();
    // `Forwarded` has the form `for="[2001:db8::1]:4711";proto=https`.
    let named = last.split(';').find_map(|pair| pair.trim().strip_prefix("for="));
    let address = named.unwrap_or(&last).trim().trim_matches('"');
    let with_port = address.parse().map(|socket: SocketAddr| socket.ip());
    with_port.or_else(|_| address.trim_matches(['[', ']']).parse()).ok()
}

/// A client of IPv6 has a whole /64 network to choose addresses from.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_address_of_the_trusted_header_counts() {
        let (name, peer) = (HeaderName::from_static("forwarded"), "192.0.2.9".parse().unwrap());
        for (values, client) in [
            (&["198.51.100.1, 192.0.2.1"][..], "192.0.2.1"),
            (&["198.51.100.1", "192.0.2.1:4711"], "192.0.2.1"),
            (&["for=198.51.100.1, proto=https;For=\"[2001:db8::1]:4711\""], "2001:db8::"),
            (&["2001:db8:0:1:2:3:4:5"], "2001:db8:0:1::"),
            (&["::ffff:192.0.2.1"], "192.0.2.1"),
            (&["198.51.100.1, unknown"], "192.0.2.9"),
            (&[], "192.0.2.9"),
        ] {
            let headers = values.iter().map(|it| (name.clone(), it.parse().unwrap())).collect();
            let found = Clients::new(Some(name.clone())).of_request(peer, &headers);
            assert_eq!(found.to_string(), client, "{values:?}");
            assert_eq!(Clients::new(None).of_request(peer, &headers), peer);
        }
    }
}
