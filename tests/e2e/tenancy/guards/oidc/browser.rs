//! A login in a real browser, which has its own rules for cookies and for requests between sites.

use berth_testbed::{Echo, ensure, eventually, json};

use super::{KIND, Provider, Site, changed, documented, provider, run, tenant};
use crate::inspect::webdriver::{Browser, ENTER, TAB};

const HOST: &str = "app.example.com";

#[test]
#[ignore = "it needs Chromium: run ./dev browser"]
fn a_browser_logs_in_is_refreshed_cannot_be_made_to_post_and_logs_out() {
    run(async |bed, authority| {
        let site = Site::start(bed).await;
        let team = tenant(&site, "team").await;
        team.tenant.apply(authority.issue(&[HOST]).secret("team/tls")).await;
        let tls = json!({"certificateRefs": [{"name": "tls"}]});
        let listeners = json!([{"name": "https", "port": 443, "protocol": "HTTPS", "tls": tls}]);
        team.tenant.patch("Gateway", "team/web", json!({"spec": {"listeners": listeners}})).await;
        let app = format!("https://{HOST}:{}", bed.target_port("team/web", 443).await);
        provider::name(bed, &[(site.bystander.envoy.host().ip, HOST)]);
        let _provider = Provider::start(bed, authority, std::slice::from_ref(&app)).await;

        // With `None` the browser sends the session with another site's form, which leaves `csrf` to stop it.
        let oidc =
            json!({"clientID": "brief", "forwardAccessToken": true, "cookieConfig": {"sameSite": "None"}});
        let mut spec = changed(&documented("oidc.md", "oidc-claims"), json!({"oidc": oidc, "csrf": {}}));
        spec["jwt"]["providers"][0]["audiences"] = json!(["brief"]);
        team.policy(KIND, "login", ("HTTPRoute", "web"), spec).await;
        site.request("team/web", 443).await.tls(HOST, &authority.pem()).answers(302).await;

        let browser = Browser::start(bed).await;
        browser.open(&format!("{app}/cart?a=b")).await;
        browser.shows("h1", "Sign-in").await;
        browser.evaluate("document.querySelector('[name=login]').focus()").await;
        browser.press(&format!("ann{TAB}a{ENTER}")).await;
        browser.shows("h1", "Authorize").await;
        browser.evaluate("document.forms[0].submit()").await;
        browser.shows("pre", "team/web").await;
        let first: Echo = serde_json::from_str(
            browser.evaluate("document.querySelector('pre').innerText").await.as_str().unwrap(),
        )
        .unwrap();
        assert_eq!((&*first.path, &*first.headers["x-email"]), ("/cart?a=b", "ann@example.com"));
        assert_eq!(browser.evaluate("document.cookie").await, "", "a script can read the session");

        // A script's request cannot follow a redirect to the provider, so only a refresh can answer it.
        eventually("a new access token", async || {
            let post = "fetch('/', {method: 'POST', redirect: 'error'}).then(answer => answer.json())";
            let echo: Echo = serde_json::from_value(browser.evaluate(post).await)?;
            ensure!(echo.headers["authorization"] != first.headers["authorization"], "it is the first");
            Ok(())
        })
        .await;

        browser.open(&format!("data:text/html,<form method=post action={app}/pay></form>")).await;
        browser.evaluate("document.forms[0].submit()").await;
        browser.shows("body", "Invalid origin").await;

        browser.open(&format!("{app}/logout")).await;
        browser.shows("h1", "sign-out").await;
        browser.evaluate("document.querySelector('[name=logout]').click()").await;
        browser.shows("h1", "Sign-in").await;
        site.finish().await;
    });
}
