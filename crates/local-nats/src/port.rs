use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::{fs, io};

use tokio::net::TcpSocket;

use crate::Error;

/// Above the ports of well-known services, and below where Linux and macOS start ephemeral ones.
const USUAL_RANGE: Range<u16> = 20_000..32_768;

/// A loopback TCP port that stays free for its holder to listen on, again and again.
///
/// It lies outside the range that the system gives to outgoing connections and to listeners on
/// port 0, and no process can reserve it again until this value is dropped.
#[derive(Debug, derive_more::Display)]
#[display("{}", address.port())]
pub struct Port {
    address: SocketAddr,
    // The UDP port of the same number is the reservation: it holds across processes and users,
    // leaves no file behind, and ends with its holder.
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a port that nothing listens on.
    pub fn reserve() -> Result<Self, Error> {
        let ephemeral = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").unwrap_or_default();
        let range = range_below(&ephemeral);
        // A random start keeps a client that outlived its server from meeting the next one.
        let start = fastrand::u16(range.clone());
        let mut refusal = io::ErrorKind::AddrInUse.into();
        for number in (start..range.end).chain(range.start..start) {
            match Self::claim(number) {
                Ok(port) => return Ok(port),
                Err(error) => refusal = error,
            }
        }
        Err(Error::io("reserve a loopback port")(refusal))
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    fn claim(number: u16) -> io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let reservation = UdpSocket::bind(address)?;
        // The probe never listens: a child being spawned meanwhile would keep the listener alive.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _reservation: reservation })
    }
}

fn range_below(ephemeral: &str) -> Range<u16> {
    match ephemeral.split_whitespace().next().and_then(|first| first.parse::<u16>().ok()) {
        Some(first @ 2_048..32_768) => first / 2..first,
        _ => USUAL_RANGE,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reserved_port_can_be_listened_on_but_not_reserved_again() {
        let port = Port::reserve().unwrap();
        assert!(Port::claim(port.number()).is_err());
        std::net::TcpListener::bind(port.address()).unwrap();
    }

    #[test]
    fn a_port_with_a_listener_is_passed_over() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(Port::claim(listener.local_addr().unwrap().port()).is_err());
    }

    #[test]
    fn the_range_follows_a_lowered_ephemeral_range() {
        assert_eq!(range_below("32768\t60999\n"), USUAL_RANGE);
        assert_eq!(range_below("15000\t65000\n"), 7_500..15_000);
        assert_eq!(range_below(""), USUAL_RANGE);
    }
}
