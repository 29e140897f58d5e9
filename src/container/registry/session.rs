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
use crate::spec::PullLogin;

pub struct Session {
    pub http: Http,
    image: Reference,
    login: Option<Login>,
    /// The scheme is known once the registry has been asked for its challenge, and that has been dealt with.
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
    pub fn new(image: Reference, insecure: &[String], login: Option<&PullLogin>) -> Result<Self, ImageError> {
        let http = Http::new(image.registry(), insecure)?;
        let login = match login.cloned() {
            Some(PullLogin { user, password, .. }) => Some(Login { user, password, identity_token: None }),
            None => login::find(&image)?,
        };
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
        let scheme = if let Some(scheme) = self.scheme.get() {
            scheme
        } else {
            // Some registries challenge only at `/v2/`, and answer 403 or 404 elsewhere to those without a login.
            let (scheme, response) = self.find_scheme()?;
            if let Err(error) = self.authorize(scheme, &response) {
                // A public image may need no token.
                return send(scheme).ok().filter(|response| response.status().is_success()).ok_or(error);
            }
            self.scheme.set(Some(scheme));
            scheme
        };
        let response = send(scheme)?;
        if response.status() == StatusCode::UNAUTHORIZED && self.authorize(scheme, &response)? {
            return send(scheme);
        }
        Ok(response)
    }

    /// Answers any challenge in a response, and says whether there is now an authorization to try.
    fn authorize(&self, scheme: &str, response: &Response) -> Result<bool, ImageError> {
        // A host that the registry has redirected to must not be able to ask for the login.
        let is_own = url::Url::parse(&self.origin(scheme)).is_ok_and(|own| own.origin() == response.url().origin());
        let is_challenge =
            response.status() == StatusCode::UNAUTHORIZED || response.headers().contains_key(WWW_AUTHENTICATE);
        if !is_own || !is_challenge {
            return Ok(false);
        }
        let Some(authorization) = self.answer_challenge(response)? else { return Ok(false) };
        self.authorization.replace(Some(authorization));
        Ok(true)
    }

    fn origin(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.image.resolve_registry())
    }

    /// Also returns the answer to `/v2/`.
    fn find_scheme(&self) -> Result<(&'static str, Response), ImageError> {
        let send = |scheme| self.http.send(self.http.client.get(format!("{}/v2/", self.origin(scheme))));
        let first = match send("https") {
            Err(ImageError::RegistryUnreachable(cause) | ImageError::RegistryDown(cause)) => cause,
            result => return Ok(("https", result?)),
        };
        if !self.http.is_insecure {
            return Err(ImageError::RegistryUnreachable(self.with_hint(first)));
        }
        let second = match send("http") {
            // This is how a server of TLS answers plain HTTP.
            Ok(response) if response.status() == StatusCode::BAD_REQUEST => response.status().to_string(),
            Ok(response) => return Ok(("http", response)),
            Err(error) => error.to_string(),
        };
        Err(ImageError::RegistryUnreachable(format!("{first}; and then by plain HTTP: {second}")))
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
            (None, Some(login)) => Some(Authorization::Basic(login.user.clone(), login.password.clone())),
            (None, None) => None,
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
        let response = self.http.accept(self.ask_for_token(&realm, &fields)?, "the registry's token server")?;
        let grant = serde_json::from_slice::<Grant>(&self.http.read(response, "token")?).ok();
        let token = grant.and_then(|grant| grant.token.filter(|token| !token.is_empty()).or(grant.access_token));
        token.ok_or_else(|| ImageError::Registry("the registry's token server has given no token".to_owned()))
    }

    fn ask_for_token(&self, realm: &str, fields: &[(&str, String)]) -> Result<Response, ImageError> {
        let get = self.http.client.get(realm).query(fields);
        let Some(login) = &self.login else { return self.http.send(get) };
        // An identity token is a refresh token of OAuth 2, which not every token server speaks.
        if let Some(token) = &login.identity_token {
            let form = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs([("grant_type", "refresh_token"), ("client_id", "dacapo"), ("refresh_token", token)])
                .extend_pairs(fields)
                .finish();
            let post = self.http.client.post(realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
            let response = self.http.send(post.body(form))?;
            if !response.status().is_redirection() && !matches!(response.status().as_u16(), 400 | 401 | 404 | 405) {
                return Ok(response);
            }
        }
        self.http.send(get.basic_auth(&login.user, Some(&login.password)))
    }
}
