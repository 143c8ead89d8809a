//! A stretch of network on loopback. It delays each request by a round trip and each new connection
//! by two, caps each connection's rate, and counts what passes.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread::{sleep, spawn},
    time::{Duration, Instant},
};

use longshore_tests::free_port;

/// How far ahead of its rate a connection may get, which spares a sleep for each read.
const BURST: Duration = Duration::from_millis(4);

#[derive(Default)]
struct Meter {
    requests: AtomicUsize,
    manifest_gets: AtomicUsize,
    bytes: AtomicUsize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub requests: usize,
    pub manifest_gets: usize,
    /// Both ways, headers included.
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub round_trip: Duration,
    /// Bytes a second, in each direction of each connection.
    pub rate: f64,
}

pub(crate) struct Link {
    pub host: String,
    meter: Arc<Meter>,
}

impl Link {
    /// It lasts as long as the process.
    pub(crate) fn to(server: &str, shape: Shape) -> Self {
        let (host, meter, server) =
            (format!("127.0.0.1:{}", free_port()), Arc::<Meter>::default(), server.to_owned());
        let (listener, shared) = (TcpListener::bind(&host).unwrap(), meter.clone());
        spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, meter) = (server.clone(), shared.clone());
                spawn(move || connect(client, &server, shape, &meter));
            }
        });
        Self { host, meter }
    }

    /// Since it was last asked.
    pub(crate) fn traffic(&self) -> Traffic {
        let Meter { requests, manifest_gets, bytes } = &*self.meter;
        let [requests, manifest_gets, bytes] =
            [requests, manifest_gets, bytes].map(|count| count.swap(0, Relaxed));
        Traffic { requests, manifest_gets, bytes }
    }
}

fn connect(client: TcpStream, server: &str, shape: Shape, meter: &Meter) -> io::Result<()> {
    sleep(shape.round_trip * 2);
    let server = TcpStream::connect(server)?;
    [&client, &server].into_iter().try_for_each(|stream| stream.set_nodelay(true))?;
    std::thread::scope(|scope| {
        for (from, to) in [(&client, &server), (&server, &client)] {
            scope.spawn(move || {
                carry(from, to, shape, meter)
                    .and(to.shutdown(Shutdown::Write))
                    .or_else(|_| to.shutdown(Shutdown::Both))
            });
        }
    });
    Ok(())
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, shape: Shape, meter: &Meter) -> io::Result<()> {
    let (mut buffer, mut due) = (vec![0; 256 << 10], Instant::now());
    while let length @ 1.. = from.read(&mut buffer)? {
        let (chunk, line) = (&buffer[..length], String::from_utf8_lossy(&buffer[..length.min(200)]));
        if ["GET /", "HEAD /", "POST /", "PUT /", "PATCH /", "DELETE /"]
            .iter()
            .any(|verb| line.starts_with(verb))
        {
            meter.requests.fetch_add(1, Relaxed);
            meter
                .manifest_gets
                .fetch_add(usize::from(line.starts_with("GET") && line.contains("/manifests/")), Relaxed);
            sleep(shape.round_trip);
        }
        meter.bytes.fetch_add(length, Relaxed);
        due = due.max(Instant::now() - BURST) + Duration::from_secs_f64(length as f64 / shape.rate);
        sleep(due.saturating_duration_since(Instant::now() + BURST));
        to.write_all(chunk)?;
    }
    Ok(())
}
