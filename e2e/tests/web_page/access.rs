//! Who gets an answer.

use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use http::Method;
use serde_json::json;
use testbed::{Page, eventually, folder_with, greeting};

use super::{confirm_path, deployed, page_of};

#[tokio::test]
async fn only_the_holder_of_the_token_is_answered_and_only_the_page_itself_may_order() -> Result<()> {
    let story = deployed(files! {"it.yaml" => greeting("one")}, json!({})).await?;
    let (page, commit) = (page_of(&story.world).await?, story.repo.head());
    let policy = page.shows("/sources", &commit[..7]).await?.header("content-security-policy").to_owned();
    assert!(policy.contains("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"), "{policy}");

    let pause = confirm_path("pause", "gitrepo", &story.app);
    for path in ["/sources", "/sources?token=0", "/stream?of=/sources", "/assets/../sources", &pause] {
        for (header, status) in
            [(("cookie", ""), 401), (("host", "shop.test"), 403), (("sec-fetch-site", "same-site"), 403)]
        {
            let reply = page.request(Method::GET, path, &[header], "").await?;
            assert_eq!(reply.status, status, "{path} with {header:?}");
            assert!(!reply.body.contains(&story.app.name) && reply.header("set-cookie").is_empty());
        }
    }

    let question = page.shows(&pause, "It deletes nothing.").await?;
    for header in [("sec-fetch-site", "cross-site"), ("sec-fetch-site", "same-site"), ("origin", "http://127.0.0.1:1")]
    {
        assert_eq!(page.confirm(&question, &[header, ("sec-fetch-dest", "document")]).await?.status, 403, "{header:?}");
    }
    assert_eq!(page.request(Method::POST, &pause, &[], "").await?.status, 409, "it was not asked first");
    assert!(story.app.get().await?["spec"]["paused"].is_null());
    assert_eq!(page.confirm(&question, &[("origin", &page.origin)]).await?.status, 303);
    assert_eq!(story.app.get().await?["spec"]["paused"], true);
    Ok(())
}

#[tokio::test]
async fn the_browser_is_opened_with_a_url_that_works_once() -> Result<()> {
    let plane = testbed::ControlPlane::shared().await?;
    let folder = folder_with([("xdg-open", "#!/bin/sh\necho \"$1\" >\"$0.url\"\n")])?;
    std::fs::set_permissions(folder.join("xdg-open"), PermissionsExt::from_mode(0o755))?;
    let page = Page::run(plane.plimsoll(["ui", "-n", "nowhere"]).env("PATH", &folder)).await?;
    let opened =
        || async { Ok(std::fs::read_to_string(folder.join("xdg-open.url")).ok().filter(|it| it.ends_with('\n'))) };
    let url = eventually("a browser to be opened", opened).await?;
    assert_ne!(url.trim(), page.url, "the token is on a command line");

    page.shows("/", "No sources yet").await?;
    for status in [200, 401] {
        let path = url.trim().trim_start_matches(&page.origin);
        assert_eq!(page.request(Method::GET, path, &[("cookie", "")], "").await?.status, status);
    }
    let refused = plane.plimsoll(["ui", "--no-open", "--addr", "0.0.0.0:0"]).output().await?;
    assert_eq!((refused.code, refused.stderr.contains("loopback only")), (Some(2), true));
    Ok(())
}
