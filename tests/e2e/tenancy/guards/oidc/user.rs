//! A user with a plain HTTP client, who keeps cookies, follows redirects and fills in the provider's forms.

use std::collections::BTreeMap;

use berth_testbed::{Echo, Request, Response};
use http::Uri;

use super::provider::{HOST, Provider};

/// By name. It keeps those that have expired, so that Envoy has to notice.
#[derive(Clone, Default)]
pub(super) struct Jar(pub BTreeMap<String, String>);

impl Jar {
    pub(super) fn on(&self, request: &Request) -> Request {
        let pairs: Vec<_> = self.0.iter().map(|(name, value)| format!("{name}={value}")).collect();
        request.clone().header("cookie", &pairs.join("; "))
    }

    pub(super) async fn send(&mut self, request: &Request) -> Response {
        let response = self.on(request).send().await.unwrap();
        for line in set_cookies(&response) {
            match line.split(';').next().unwrap().split_once('=').unwrap() {
                (name, "" | "deleted") => self.0.remove(name),
                (name, value) => self.0.insert(name.into(), value.into()),
            };
        }
        response
    }
}

pub(super) fn set_cookies(response: &Response) -> impl Iterator<Item = &str> {
    response.headers.get_all("set-cookie").iter().map(|line| line.to_str().unwrap())
}

pub(super) struct Session {
    pub jar: Jar,
    /// Envoy's answer when the user came back from the provider.
    pub callback: Response,
    /// Its answer to the request that the user first made.
    pub page: Response,
}

impl Session {
    pub(super) async fn log_in(provider: &Provider, page: &Request, user: &str) -> Self {
        let (mut jar, mut at_provider) = (Jar::default(), Jar::default());
        let mut response = jar.send(page).await;
        for _ in 0..10 {
            let next: Uri = location(&response).parse().unwrap();
            let target = next.path_and_query().unwrap().as_str();
            if next.host().is_some_and(|host| host != HOST) {
                let callback = jar.send(&page.clone().path(target)).await;
                let first: Uri = location(&callback).parse().unwrap();
                let page = jar.send(&page.clone().path(first.path_and_query().unwrap().as_str())).await;
                return Self { jar, callback, page };
            }
            let request = provider.request.clone().path(target);
            response = at_provider.send(&request).await;
            if response.status == 200 {
                let prompt = if response.text().contains(r#"name="login""#) { "login" } else { "consent" };
                let form = request.method("POST").header("content-type", "application/x-www-form-urlencoded");
                response =
                    at_provider.send(&form.body(format!("prompt={prompt}&login={user}&password=a"))).await;
            }
        }
        panic!("the provider never sent {user} back");
    }

    pub(super) fn echo(&self) -> Echo {
        self.page.echo().unwrap()
    }

    /// The line that set the cookie whose name starts so.
    pub(super) fn cookie(&self, name: &str) -> &str {
        set_cookies(&self.callback).find(|line| line.starts_with(name)).unwrap_or_else(|| panic!("no {name}"))
    }
}

pub(super) fn location(response: &Response) -> &str {
    response.header("location").unwrap_or_else(|| panic!("{}: {}", response.status, response.text()))
}
