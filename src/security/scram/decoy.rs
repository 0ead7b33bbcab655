//! Made-up credentials for unknown users, so that the server's first answer does not tell who exists.

use std::fmt;
use std::sync::LazyLock;

use ring::hmac;

use super::{Credential, ITERATIONS, Mechanism, SALT_LEN};
use crate::security::random;
use crate::types::codec::{Codec, stored_fields};

const BASE_36: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const TWO_TO_THE_130: &[u8] = b"1omfro7zwmumr3umxudzyj6scg";

/// Nobody knows it, so no proof fits a decoy.
static PASSWORD: LazyLock<[u8; 32]> = LazyLock::new(random);
static KEY_OF_PROCESS: LazyLock<DecoyKey> =
    LazyLock::new(|| DecoyKey::from([(); 2].map(|()| u64::from_le_bytes(random()))));

/// What a client sees of a credential, apart from its salt's value. It depends on the tool that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    iterations: i32,
    salt_len: usize,
    /// Kafka's own tools write a number of 130 bits in base 36.
    is_base_36: bool,
}

impl Shape {
    const USUAL: Self = Self { iterations: *ITERATIONS.start(), salt_len: SALT_LEN, is_base_36: false };

    pub fn of(Credential { salt, iterations, .. }: &Credential) -> Self {
        Self { iterations: *iterations, salt_len: salt.len(), is_base_36: salt.iter().all(|it| BASE_36.contains(it)) }
    }

    fn salt_from(self, noise: impl Iterator<Item = u8>) -> Vec<u8> {
        if !self.is_base_36 {
            return noise.take(self.salt_len).collect();
        }
        // Every such number must be as likely as it is for a real user, or some salts would give their users away.
        let mut digits = noise.filter(|&byte| byte < 7 * 36).map(|byte| BASE_36[usize::from(byte % 36)]);
        let is_longest = self.salt_len == TWO_TO_THE_130.len();
        loop {
            let salt = Vec::from_iter(is_longest.then_some(b'1').into_iter().chain(&mut digits).take(self.salt_len));
            if !salt.starts_with(b"0") && (!is_longest || salt.as_slice() < TWO_TO_THE_130) {
                return salt;
            }
        }
    }
}

/// Whoever has it can tell the decoys from real users.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DecoyKey(u64, u64);
stored_fields!(DecoyKey { 0, 1 });

impl From<[u64; 2]> for DecoyKey {
    fn from([high, low]: [u64; 2]) -> Self {
        Self(high, low)
    }
}

impl fmt::Debug for DecoyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DecoyKey")
    }
}

/// For a node that belongs to no cluster yet.
pub fn local_decoy(user: &str, mechanism: Mechanism) -> Credential {
    KEY_OF_PROCESS.decoy(user, mechanism, std::iter::empty())
}

impl DecoyKey {
    /// A name keeps its decoy for as long as the key and the `shapes` of real users stay. A shape that comes or goes
    /// changes only the decoys that have it, and those wholly, as a new password would.
    pub fn decoy(self, user: &str, mechanism: Mechanism, shapes: impl Iterator<Item = Shape>) -> Credential {
        let key = hmac::Key::new(hmac::HMAC_SHA256, &self.to_bytes());
        let own = hmac::sign(&key, &[mechanism.name().as_bytes(), user.as_bytes()].concat());
        let own = hmac::Key::new(hmac::HMAC_SHA256, own.as_ref());
        let block = |shape: Shape, number: u32| {
            let input = ((shape.iterations, shape.salt_len as u32), (shape.is_base_36, number));
            hmac::sign(&own, &input.to_bytes()).as_ref().to_vec()
        };
        let shape = shapes.max_by_key(|&shape| block(shape, 0)).unwrap_or(Shape::USUAL);
        let salt = shape.salt_from((1..).flat_map(|number| block(shape, number)));
        Credential::from_salted_password(mechanism, &*PASSWORD, &salt, shape.iterations)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn decoys_take_every_shape_that_real_users_have_and_no_other() {
        let java = Shape { iterations: 4096, salt_len: 26, is_base_36: true };
        let shapes = [java, Shape { iterations: 8192, salt_len: 64, is_base_36: false }];
        let decoy = |key, name: u32, shapes: &[Shape]| {
            DecoyKey::from([key, 0]).decoy(&name.to_string(), Mechanism::Sha256, shapes.iter().copied())
        };
        let seen: BTreeSet<_> = (0..50).map(|name| Shape::of(&decoy(1, name, &shapes))).collect();
        assert_eq!(seen, shapes.into());
        for name in 0..50 {
            let made_up = decoy(1, name, &shapes);
            assert_eq!(made_up, decoy(1, name, &[Shape::of(&made_up)]));
            assert_ne!(made_up.salt, decoy(2, name, &shapes).salt);
        }
    }

    #[test]
    fn decoys_begin_in_every_way_that_the_salts_of_kafkas_tools_do() {
        let salts = |salt_len| {
            let shape = Shape { iterations: 4096, salt_len, is_base_36: true };
            let decoy = |name: u32| DecoyKey(1, 2).decoy(&name.to_string(), Mechanism::Sha256, [shape].into_iter());
            Vec::from_iter((0..1000).map(|name| decoy(name).salt))
        };
        let digits = |salts: &[bytes::Bytes], at| Vec::from_iter(BTreeSet::from_iter(salts.iter().map(|it| it[at])));
        let (longest, shorter) = (salts(26), salts(25));
        assert_eq!(digits(&shorter, 0), BASE_36[1..]);
        assert_eq!((digits(&longest, 0), digits(&longest, 1)), (b"1".to_vec(), BASE_36[..25].to_vec()));
        assert!(longest.iter().all(|salt| salt.len() == 26 && **salt < *TWO_TO_THE_130));
    }
}
