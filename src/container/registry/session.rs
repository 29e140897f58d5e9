//! Getting a registry to answer: by the scheme that it speaks, and with the login or token that it asks for.

use std::cell::{Cell, RefCell};

use http_auth::ChallengeRef;
use oci_client::Reference;
use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;

use super::http::Http;
use super::login::{self, Login};
use crate::container::source::ImageError;

pub struct Session {
    pub http: Http,
    image: Reference,
    login: Option<Login>,
    /// The scheme is known from the first answer on.
    scheme: Cell<Option<&'static str>>,
    authorization: RefCell<Option<Authorization>>,
}

enum Authorization {
    Basic(String, String),
    Bearer(String),
}

/// A token server's answer, which may use either name.
#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

impl Session {
    pub fn new(image: Reference, insecure: &[String]) -> Result<Self, ImageError> {
        let (http, login) = (Http::new(image.registry(), insecure)?, login::find(&image)?);
        Ok(Self { http, image, login, scheme: Cell::new(None), authorization: RefCell::new(None) })
    }

    /// Gets a path below the image's repository.
    pub fn get(&self, path: &str, accept: &str) -> Result<Response, ImageError> {
        self.http.accept(self.ask(&Method::GET, path, accept)?, "the registry")
    }

    /// Returns the answer whatever its status. Any request may be challenged, since a token can expire during a pull.
    pub fn ask(&self, method: &Method, path: &str, accept: &str) -> Result<Response, ImageError> {
        let send = |scheme: &str| {
            let url = format!("{}/v2/{}/{path}", self.origin(scheme), self.image.repository());
            let request = self.http.client.request(method.clone(), url).header(ACCEPT, accept);
            self.http.send(match &*self.authorization.borrow() {
                Some(Authorization::Basic(user, password)) => request.basic_auth(user, Some(password)),
                Some(Authorization::Bearer(token)) => request.bearer_auth(token),
                None => request,
            })
        };
        let (scheme, response) = match self.scheme.get() {
            Some(scheme) => (scheme, send(scheme)?),
            None => self.find_scheme(send)?,
        };
        self.scheme.set(Some(scheme));
        // A host that the registry has redirected to must not be able to ask for the login.
        let is_own = url::Url::parse(&self.origin(scheme)).is_ok_and(|own| own.origin() == response.url().origin());
        if response.status() != StatusCode::UNAUTHORIZED || !is_own {
            return Ok(response);
        }
        let Some(authorization) = self.answer_challenge(&response)? else { return Ok(response) };
        self.authorization.replace(Some(authorization));
        send(scheme)
    }

    fn origin(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.image.resolve_registry())
    }

    fn find_scheme(
        &self,
        send: impl Fn(&str) -> Result<Response, ImageError>,
    ) -> Result<(&'static str, Response), ImageError> {
        let first = match send("https") {
            Err(ImageError::RegistryDown(cause)) => cause,
            result => return Ok(("https", result?)),
        };
        if !self.http.is_insecure {
            return Err(ImageError::RegistryDown(self.with_hint(first)));
        }
        let second = match send("http") {
            // This is how a server of TLS answers plain HTTP.
            Ok(response) if response.status() == StatusCode::BAD_REQUEST => response.status().to_string(),
            Ok(response) => return Ok(("http", response)),
            Err(error) => error.to_string(),
        };
        Err(ImageError::RegistryDown(format!("{first}; and then by plain HTTP: {second}")))
    }

    fn with_hint(&self, cause: String) -> String {
        if cause.contains("corrupt message") {
            format!("{cause}; if it speaks plain HTTP, add it to daemon.insecure_registries")
        } else if cause.contains("UnknownIssuer") || cause.contains("CaUsedAsEndEntity") {
            let file = format!("/etc/docker/certs.d/{}/ca.crt", self.image.registry());
            format!("{cause}; is its authority in {file}, in ca-certificates, or in any $SSL_CERT_FILE?")
        } else {
            cause
        }
    }

    fn answer_challenge(&self, response: &Response) -> Result<Option<Authorization>, ImageError> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
        let challenges = headers.filter_map(|header| http_auth::parse_challenges(header).ok());
        let bearer = challenges.flatten().find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        Ok(match (bearer, &self.login) {
            (Some(challenge), _) => Some(Authorization::Bearer(self.token(&challenge)?)),
            (None, Some(Login::UsernamePassword(user, password))) => {
                Some(Authorization::Basic(user.clone(), password.clone()))
            }
            (None, Some(Login::IdentityToken(_)) | None) => None,
        })
    }

    fn token(&self, challenge: &ChallengeRef<'_>) -> Result<String, ImageError> {
        let parameter = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm");
        let realm = realm.ok_or_else(|| ImageError::Registry("the registry names no token server".to_owned()))?;
        let mut fields = vec![("scope", format!("repository:{}:pull", self.image.repository()))];
        fields.extend(parameter("service").map(|service| ("service", service)));
        let client = &self.http.client;
        let request = match &self.login {
            None => client.get(realm).query(&fields),
            Some(Login::UsernamePassword(user, password)) => {
                client.get(realm).query(&fields).basic_auth(user, Some(password))
            }
            // An identity token is a refresh token of OAuth 2.
            Some(Login::IdentityToken(token)) => {
                let form = url::form_urlencoded::Serializer::new(String::new())
                    .extend_pairs([("grant_type", "refresh_token"), ("client_id", "dacapo"), ("refresh_token", token)])
                    .extend_pairs(fields)
                    .finish();
                client.post(realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
        };
        let response = self.http.accept(self.http.send(request)?, "the registry's token server")?;
        let grant = serde_json::from_slice::<Grant>(&self.http.read(response, "token")?).ok();
        let token = grant.and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        token.ok_or_else(|| ImageError::Registry("the registry's token server has given no token".to_owned()))
    }
}
