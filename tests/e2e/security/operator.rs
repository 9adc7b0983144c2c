//! An operator with one account, as `nsc` would make them.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use jetjobs_tests::{Value, json};
use nkeys::KeyPair;

pub struct Operator {
    account: KeyPair,
    /// What a server needs in order to trust it.
    pub server_config: String,
}

pub struct User {
    pub jwt: String,
    pub seed: String,
}

impl Operator {
    pub fn new() -> Self {
        let (operator, system, account) =
            (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
        let limits = json!({
            "subs": -1, "data": -1, "payload": -1, "conn": -1,
            "mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1,
        });
        let server_config = format!(
            "operator: {:?}\nsystem_account: {system_id}\nresolver: MEMORY\n\
             resolver_preload {{ {system_id}: {:?}, {}: {:?} }}",
            sign(&operator, &operator, json!({"type": "operator"})),
            sign(&operator, &system, json!({"type": "account"})),
            account.public_key(),
            sign(&operator, &account, json!({"type": "account", "limits": limits})),
            system_id = system.public_key(),
        );
        Self { account, server_config }
    }

    pub fn user(&self) -> User {
        let user = KeyPair::new_user();
        let claims = json!({"type": "user", "subs": -1, "data": -1, "payload": -1});
        User { jwt: sign(&self.account, &user, claims), seed: user.seed().unwrap() }
    }
}

impl User {
    /// The text of a `.creds` file.
    pub fn credentials(&self) -> String {
        let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n\n");
        block("NATS USER JWT", &self.jwt) + &block("USER NKEY SEED", &self.seed)
    }
}

fn sign(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let header = json!({"typ": "JWT", "alg": "ed25519-nkey"});
    let claims = json!({"iss": issuer.public_key(), "sub": subject.public_key(), "iat": 1, "nats": nats});
    let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes()).unwrap()))
}
