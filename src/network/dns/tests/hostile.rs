//! Clients that are strangers, greedy or malformed.

use super::*;
use crate::network::dns::resolver::Handled;

#[test]
fn a_stranger_and_a_reply_get_nothing() {
    run(async {
        let server = Server::start(&[], NEVER).await;
        let message = query(WEB, TYPE::A, None);
        let (stranger, pod) = (server.udp("127.1.0.1").await, server.udp(POD).await);
        stranger.send(&message).await.unwrap();
        for message in [&mock_reply(&query("my_app", TYPE::A, None), RCODE::NoError, 1, 1), &message[..11], &message] {
            pod.send(message).await.unwrap();
        }
        assert_eq!(summary(&receive(&pod).await), "NoError 127.0.128.1");
        assert!(stranger.into_std().unwrap().recv(&mut [0; 512]).is_err());
        let mut stream = server.tcp("127.1.0.1").await;
        let _ = stream.write_all(&with_length(&message)).await;
        assert_eq!(read(&mut stream).await, None);
    });
}

#[test]
fn a_query_that_we_cannot_answer_gets_the_code_that_says_why() {
    run(async {
        let server = Server::start(&[], NEVER).await;
        let good = query(WEB, TYPE::A, None);
        let with = |index: usize, byte| [&good[..index], &[byte], &good[index + 1..]].concat();
        let cases = [
            (good[..20].to_vec(), "FormatError"),
            (with(5, 2), "FormatError"),
            (with(11, 1), "FormatError"),
            (with(12, 0xc0), "FormatError"),
            ([&good[..], &[0; 2000]].concat(), "FormatError"),
            (query(&"a.".repeat(128), TYPE::A, None), "FormatError"),
            (with(2, 5 << 3), "NotImplemented"),
            (with(good.len() - 1, 3), "Refused"),
            (with(good.len() - 3, 252), "Refused"),
            // Here `web.shop` is one label.
            ([&good[..12], b"\x08web.shop", &good[21..]].concat(), "NameError SOA"),
        ];
        for (message, expected) in cases {
            assert_eq!(summary(&server.exchange(Protocol::Udp, &message).await), expected, "{message:?}");
        }
        let mut newer = query(WEB, TYPE::A, Some(1232));
        newer[good.len() + 6] = 1;
        assert_eq!(server.exchange(Protocol::Udp, &newer).await[good.len()..], [0, 0, 41, 4, 208, 1, 0, 0, 0, 0, 0]);
    });
}

#[test]
fn a_pod_has_a_share_of_the_connections_and_loses_the_idle_ones() {
    run(async {
        let server = Server::start(&[], NEVER).await;
        let message = with_length(&query(WEB, TYPE::A, None));
        let mut streams = Vec::new();
        for (client, answered) in [(POD, true); 8].into_iter().chain([(POD, false), (OTHER_POD, true)]) {
            let mut stream = server.tcp(client).await;
            let _ = stream.write_all(&[&message, &message[..9]].concat()).await;
            assert_eq!(read(&mut stream).await.is_some(), answered, "connection {}", streams.len());
            streams.push(stream);
        }
        for stream in &mut streams {
            assert_eq!(read(stream).await, None);
        }
        assert_eq!(summary(&server.exchange(Protocol::Tcp, &message[2..]).await), "NoError 127.0.128.1");
    });
}

#[test]
fn a_mutated_message_gets_a_reply_that_fits_or_none() {
    let resolver = Rc::new(Resolver::new(subnet(), watch::channel(services()).1, Upstream::new(Vec::new)));
    let names = ["web.shop~", "big.shop~", "far.shop~", "loop.shop~", "_sql._tcp.db.shop~", "1.1.0.127.in-addr.arpa"];
    let names = names.map(|name| name.replace('~', ".svc.cluster.local"));
    let (mut random, mut codes) = (fastrand::Rng::with_seed(53), [0; 16]);
    for _ in 0..50_000 {
        let kind = random.choice([TYPE::A, TYPE::AAAA, TYPE::SRV, TYPE::PTR]).unwrap();
        let size = random.bool().then(|| random.u16(..2000));
        let original = query(random.choice(&names).unwrap(), kind, size);
        let message = mutate(original, &mut random);
        let reply = match resolver.handle(&message, Ipv4Addr::LOCALHOST, Protocol::Udp) {
            Handled::Now(reply) => reply,
            Handled::Later(forward) => {
                let theirs = mock_reply(&message, RCODE::NoError, 1, random.u8(..40));
                forward.reply_from(mutate(theirs, &mut random)).filter(|reply| reply.len() >= query::HEADER)
            }
        };
        let Some(reply) = reply else { continue };
        let longest = query::Query::parse(&message, Protocol::Udp).map_or(query::HEADER, |query| query.longest_reply());
        assert!(reply.len() <= longest && reply[..2] == message[..2], "{message:?} got {reply:?}");
        codes[usize::from(reply[3] & 15)] += 1;
    }
    assert!(codes[..6].iter().all(|&count| count > 0), "some codes were never reached: {codes:?}");
}

fn mutate(mut message: Vec<u8>, random: &mut fastrand::Rng) -> Vec<u8> {
    for _ in 0..random.usize(..4) {
        let index = random.usize(..message.len());
        match random.u8(..5) {
            0 => message[index] = random.u8(..),
            1 => message[index] ^= 1 << random.u8(..8),
            2 => message[index] = random.choice([0, 12, 63, 0xc0, 0xff]).unwrap(),
            3 => message.insert(index, random.u8(..)),
            _ => message.truncate(index + 1),
        }
    }
    message
}
