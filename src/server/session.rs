//! The cookie that signing in gives, since a browser sends no bearer token. It holds an end date
//! that is signed with the admin token, so it needs no store, and changing the token signs
//! everybody out.

use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use sha2::Sha256;

use crate::token::same_secret;

const NAME: &str = "benchwarden";
const LIFETIME: time::Duration = time::Duration::days(14);

/// Where a browser is to send the cookie.
pub struct CookieScope {
    pub path: String,
    pub https_only: bool,
}

pub fn sign_in(token: &SecretString, now: Timestamp, scope: CookieScope) -> CookieJar {
    let until = now.as_second() + LIFETIME.whole_seconds();
    jar_with(signed(token, until), LIFETIME, scope)
}

pub fn sign_out(scope: CookieScope) -> CookieJar {
    jar_with(String::new(), time::Duration::ZERO, scope)
}

pub fn is_signed_in(token: &SecretString, jar: &CookieJar, now: Timestamp) -> bool {
    let Some(given) = jar.get(NAME).map(Cookie::value) else {
        return false;
    };
    let Some(Ok(until)) = given.split('.').next().map(str::parse::<i64>) else {
        return false;
    };
    until > now.as_second() && same_secret(&signed(token, until), given)
}

fn signed(token: &SecretString, until: i64) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(token.expose_secret().as_bytes())
        .expect("a key may have any length")
        .chain_update(format!("signed in until {until}"));
    format!("{until}.{}", hex::encode(mac.finalize().into_bytes()))
}

fn jar_with(value: String, lifetime: time::Duration, scope: CookieScope) -> CookieJar {
    let cookie = Cookie::build((NAME, value))
        .max_age(lifetime)
        .path(scope.path)
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(scope.https_only);
    CookieJar::new().add(cookie)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::TestClock;

    #[test]
    fn a_sign_in_lasts_fourteen_days_and_ends_with_its_token() {
        let time = TestClock::new();
        let clock = time.clock();
        let token = SecretString::from("token");
        let scope = CookieScope {
            path: "/".into(),
            https_only: true,
        };
        let jar = sign_in(&token, clock.now(), scope);

        time.advance("13 days 23 hours");
        assert!(is_signed_in(&token, &jar, clock.now()));
        assert!(!is_signed_in(&"another".into(), &jar, clock.now()));

        time.advance("1 hour");
        assert!(!is_signed_in(&token, &jar, clock.now()));
    }
}
