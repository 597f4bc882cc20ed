//! The way to the operator's door.

use std::env;
use std::time::Duration;

use onceward::config::{self, Config, Plugin};
use onceward::operator::{self, Order};
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::Uri;

use crate::Failure;
use crate::output::printable;

/// Longer than a slow Redis can hold a call.
const TIMEOUT: Duration = Duration::from_secs(100);
const MAX_ANSWER: u64 = 64 << 20;

#[derive(clap::Args)]
pub(super) struct Address {
    /// The operator's door. Its token is read from ONCEWARD_TOKEN
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:9902", value_parser = base_url)]
    at: String,
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let text = text.trim().trim_end_matches('/');
    let url = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    match url.parse::<Uri>().as_ref().map(Uri::scheme_str) {
        Ok(Some("http")) => Ok(url),
        Ok(Some("https")) => Err(
            "the door speaks plain HTTP on loopback; reach it by kubectl port-forward or ssh -L",
        ),
        _ => Err("expected an address such as http://127.0.0.1:9902"),
    }
}

pub(super) struct Door {
    agent: Agent,
    url: String,
    token: String,
}

impl Door {
    /// The door, and the config that it runs.
    pub(super) fn open(Address { at }: &Address) -> Result<(Self, Box<Config>), Failure> {
        let token = env::var("ONCEWARD_TOKEN").unwrap_or_default().trim().to_owned();
        if token.is_empty() {
            return Err(Failure::Usage("set ONCEWARD_TOKEN to the token of the door".into()));
        }
        if !token.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',') {
            let why = "ONCEWARD_TOKEN must be the token alone: ASCII, with no space and no comma";
            return Err(Failure::Usage(why.into()));
        }
        // The token goes to this address and no other.
        let settings = Agent::config_builder().proxy(None).max_redirects(0);
        let agent =
            settings.http_status_as_error(false).timeout_global(Some(TIMEOUT)).build().into();
        let door = Self { agent, url: at.clone(), token };
        match config::parse(&door.send(&Order::Config)?) {
            Ok(Plugin::Filter(config)) if config.is_door() => Ok((door, config)),
            _ => Err(door.stranger("200")),
        }
    }

    pub(super) fn ask<T: DeserializeOwned>(&self, order: &Order) -> Result<T, Failure> {
        postcard::from_bytes(&self.send(order)?).map_err(|_| self.stranger("200"))
    }

    fn send(&self, order: &Order) -> Result<Vec<u8>, Failure> {
        let url = &self.url;
        let unreachable =
            |error| Failure::Usage(format!("no answer from the door at {url}: {error}"));
        let body =
            postcard::to_allocvec(order).map_err(|error| Failure::Usage(error.to_string()))?;
        let request = self.agent.post(format!("{url}{}", operator::PATH));
        let request = request.header("authorization", format!("Bearer {}", self.token));
        let mut response = request.send(body).map_err(unreachable)?;
        let answer = response.body_mut().with_config().limit(MAX_ANSWER).read_to_vec();
        let answer = answer.map_err(unreachable)?;
        let is_from_door = response.headers().contains_key(operator::HEADER);
        match response.status().as_u16() {
            200 if is_from_door => Ok(answer),
            401 => Err(Failure::Refused(format!(
                "error: {url} refuses ONCEWARD_TOKEN; operator.token_sha256 must be what \
                 `printf %s \"$ONCEWARD_TOKEN\" | sha256sum` prints"
            ))),
            _ if is_from_door => {
                let why = printable(&String::from_utf8_lossy(&answer));
                Err(Failure::Usage(format!("the door at {url} says: {why}")))
            }
            status => Err(self.stranger(&status.to_string())),
        }
    }

    fn stranger(&self, status: &str) -> Failure {
        Failure::Usage(format!(
            "{} answered {status}, but not as an operator's door of this command's release",
            self.url
        ))
    }
}
